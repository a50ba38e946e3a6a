// Elementwise work on a block of rows and columns. Strides are in bytes.
//   unary, binary, ternary, cast:
//                  y's columns are contiguous; an input's are contiguous or have stride 0.
//                  y may be any input of its type and strides.
//                  On f32 and f16, unary gives f(x, params[0], params[1]) * params[2] + params[3], and the
//                  arithmetic of binary and ternary is clamped to [params[0], params[1]].
//   spread:        copies such an input to a dense y, and may write up to a vector past its end.
//   rotary:        turns `columns` pairs of each row of x[0] by the cosines x[1] and the sines x[2].
#pragma once
#include <stdint.h>

#define pk_unary_version 1
#define pk_binary_version 1
#define pk_ternary_version 1
#define pk_cast_version 1
#define pk_spread_version 1
#define pk_rotary_version 1

enum { PK_MAP_INPUTS = 3, PK_MAP_PARAMS = 4 };

typedef struct {
    char *data;
    int64_t row_stride, column_stride;
} pk_block;

typedef struct {
    int64_t rows, columns;
    pk_block y, x[PK_MAP_INPUTS];
    float params[PK_MAP_PARAMS];
} pk_map_call;

typedef pk_map_call pk_unary_call, pk_binary_call, pk_ternary_call, pk_cast_call, pk_spread_call,
    pk_rotary_call;
typedef void (*pk_map_kernel)(const pk_map_call *);

// A unary kernel that a driver runs in place on output that is still in cache. It may be absent.
typedef struct {
    pk_map_kernel kernel;
    float params[PK_MAP_PARAMS];
} pk_activation;
