// gemm: c = clamp(initial + a * weights + residual), for any number of rows and one panel of columns.
// Traits: `rows` and `columns` give the register tile. Strides are in bytes.
#pragma once
#include <stdint.h>

#define pk_gemm_version 1

typedef struct {
    int64_t rows, columns; // columns is at most the panel's width
    int64_t taps, depth;   // a row of `a` is `taps` runs of `depth` elements
    const char *a;         // with one tap and no table, row r starts at a + r * a_stride
    int64_t a_stride;
    const char *const *table; // otherwise its run t starts at table[t * table_stride + r]
    int64_t table_stride;
    const char *weights; // [taps][depth][panel width], zero past the last column
    const char *initial; // accumulators, a whole panel wide: a bias (stride 0) or partial sums
    int64_t initial_stride;
    char *partial;        // if set, receives the raw accumulators as [rows][panel width], in place of c
    const char *residual; // optional, of c's type
    int64_t residual_stride;
    char *c;
    int64_t c_stride;
    float low, high;
    const char *prefetch; // a hint: fetch from here, moving on by prefetch_step per unit of depth
    int64_t prefetch_step;
    const char *column_data; // this panel's parameters, for flavors that have any
    const char *row_data;    // the first row's parameters, likewise
    const void *params;      // those of the whole product, likewise
} pk_gemm_call;

typedef void (*pk_gemm_kernel)(const pk_gemm_call *);
