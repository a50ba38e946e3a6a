// Elementwise work on a block of rows and columns. Strides are in bytes.
//   unary, binary: y's columns are contiguous; an input's are contiguous or have stride 0. y may be x[0].
//   copy:          any strides. The flavor is the element size in bits: x8, x16, x32 or x64.
//   transpose:     y's columns and x's rows are contiguous.
#pragma once
#include <stdint.h>

#define pk_unary_version 1
#define pk_binary_version 1
#define pk_copy_version 1
#define pk_transpose_version 1

enum { PK_MAP_INPUTS = 3, PK_MAP_PARAMS = 4 };

typedef struct {
    char *data;
    int64_t row_stride, column_stride;
} pk_block;

typedef struct {
    int64_t rows, columns;
    pk_block y, x[PK_MAP_INPUTS];
    float params[PK_MAP_PARAMS]; // the operator's own; for binary, the output clamp
} pk_map_call;

typedef pk_map_call pk_unary_call, pk_binary_call, pk_copy_call, pk_transpose_call;
typedef void (*pk_map_kernel)(const pk_map_call *);

// A unary kernel that a driver runs in place on output that is still in cache. It may be absent.
typedef struct {
    pk_map_kernel kernel;
    float params[PK_MAP_PARAMS];
} pk_activation;
