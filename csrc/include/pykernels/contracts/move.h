// move: y[r][c] = x[r][c] for a block of elements of `bytes` bytes each. Strides are in bytes, nothing need
// be aligned, and x and y do not overlap. Flavors that end in x8 to x128 fix the element's size in bits.
//   any:       any strides.
//   fill:      y's columns are contiguous and x's have stride 0. `bytes` is 1, 2, 4 or 8.
//   transpose: x's rows and y's columns are contiguous. Tables stand in for the other two strides.
//   zipK:      a transpose of K columns into a dense y.
//   unzipK:    a transpose of at most K rows from an x whose columns are K elements apart.
#pragma once
#include <stdint.h>

#define pk_move_version 1

typedef struct {
    int64_t rows, columns, bytes;
    const char *x;
    char *y;
    int64_t x_row, x_column, y_row, y_column;
    const int64_t *x_columns, *y_rows; // where each column of x and each row of y starts
    int64_t streams; // a hint to write past the caches; y's rows then all have the same alignment
} pk_move_call;

typedef void (*pk_move_kernel)(const pk_move_call *);
