// Work along one axis of x[i][j]. Strides are in bytes. Either i or j is contiguous, the same one in y[i][j];
// a y[i] is contiguous. x and y do not overlap.
//   reduce:    y[i] = the flavor's combination of x[i][j] over j. `any` and `all` give bools. Otherwise f32
//              and f16 give f32, over `scale`. Sums and products of integers have 64 bits, and their `mean`
//              is their sum as a double.
//   argmax:    y[i] = the first j, or the last if `last` is set, at which scale * x[i][j] is largest or NaN.
//              The scale is 1 or -1, and y is int64.
//   cumsum:    y[i][j] = x[i][0] + ... + x[i][j], with any strides. In the wide flavors, y has 64 bits.
//   softmax:   y[i] = softmax(x[i]), or in the log flavors its logarithm.
//   normalize: y[i] = x[i], less its mean if `centers` is set, over the root of its mean square plus
//              epsilon, times weight, plus bias. j is contiguous.
#pragma once
#include <stdint.h>

#define pk_reduce_version 2
#define pk_argmax_version 1
#define pk_cumsum_version 1
#define pk_softmax_version 1
#define pk_normalize_version 1

typedef struct {
    int64_t count, length; // the ranges of i and j
    const char *x;
    int64_t x_stride, x_step; // along i and j
    char *y;
    int64_t y_stride, y_step;
    const char *weight, *bias; // optional, contiguous along j
    float scale, epsilon;
    int32_t last, centers;
} pk_lines_call;

typedef pk_lines_call pk_reduce_call, pk_argmax_call, pk_cumsum_call, pk_softmax_call, pk_normalize_call;
typedef void (*pk_lines_kernel)(const pk_lines_call *);
