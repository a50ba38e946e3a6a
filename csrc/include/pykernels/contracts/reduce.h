// Work along one axis. Strides are in bytes.
//   reduce:  y[i] = scale * sum over j of x[i][j]. Either i or j is contiguous in x; y is contiguous.
//   softmax: y[i] = softmax(x[i]), with j contiguous on both sides.
#pragma once
#include <stdint.h>

#define pk_reduce_version 1
#define pk_softmax_version 1

typedef struct {
    int64_t count, length; // the ranges of i and j
    const char *x;
    int64_t x_stride, x_step; // along i and j
    char *y;
    int64_t y_stride;
    float scale;
} pk_lines_call;

typedef pk_lines_call pk_reduce_call, pk_softmax_call;
typedef void (*pk_lines_kernel)(const pk_lines_call *);
