// The loop of elementwise float kernels. An operator is one expression in the vectors a, b, c and params[i]:
//
//   PK_UNARY(square, a * a)
#pragma once
#include "contracts/map.h"
#include "simd/float_parts.h"

enum { ELEMENTWISE_PANEL_VECTORS = 8 };

typedef vf32 (*elementwise_function)(vf32 a, vf32 b, vf32 c, const vf32 *params);

typedef struct {
    const char *x[PK_MAP_INPUTS];
    int64_t steps[PK_MAP_INPUTS];
    char *y;
} elementwise_cursor;

PK_INLINE void elementwise_advance(pk_float type, int arity, elementwise_function function,
                                   const vf32 *params, elementwise_cursor *at, int64_t count) {
    vf32 x[PK_MAP_INPUTS] = {0};
    PK_UNROLLED(i, arity) x[i] = vload_first(type, at->x[i], count), at->x[i] += count * at->steps[i];
    vstore_first(type, at->y, function(x[0], x[1], x[2], params), count);
    at->y += count * type;
}

PK_INLINE void elementwise(pk_float type, int arity, elementwise_function function, const pk_map_call *call) {
    const pk_map_call held = *call;
    vf32 params[PK_MAP_PARAMS], repeated[PK_MAP_INPUTS];
    PK_UNROLLED(i, PK_MAP_PARAMS) params[i] = vsplat(held.params[i]);
    // An activation often gets one panel of a product, whose rows are too short to hide any bookkeeping.
    const int is_panel = held.columns % PK_LANES == 0 && held.columns <= ELEMENTWISE_PANEL_VECTORS * PK_LANES;
    if (arity == 1 && is_panel && held.x[0].column_stride) {
        for (int64_t row = 0; row < held.rows; row++) {
            elementwise_cursor at = {.x = {held.x[0].data + row * held.x[0].row_stride},
                                     .steps = {type},
                                     .y = held.y.data + row * held.y.row_stride};
            for (int64_t left = held.columns; left > 0; left -= PK_LANES)
                elementwise_advance(type, arity, function, params, &at, PK_LANES);
        }
        return;
    }
    for (int64_t row = 0; row < held.rows; row++) {
        elementwise_cursor at = {.y = held.y.data + row * held.y.row_stride};
        PK_UNROLLED(i, arity) {
            at.x[i] = held.x[i].data + row * held.x[i].row_stride, at.steps[i] = held.x[i].column_stride;
            if (!at.steps[i])
                vstore(type, &repeated[i], vbroadcast(type, at.x[i])), at.x[i] = (char *)&repeated[i];
        }
        int64_t left = held.columns, part = vlanes_to_boundary(type, at.y, left);
        do {
            if (part) elementwise_advance(type, arity, function, params, &at, part);
            for (left -= part; left >= PK_LANES; left -= PK_LANES)
                elementwise_advance(type, arity, function, params, &at, PK_LANES);
        } while ((part = left));
    }
}

#define PK_ELEMENTWISE_KERNEL(type, family, name, arity)                                                     \
    PK_KERNEL(family, name##_##type, vector) { elementwise(PK_##type, arity, name##_function, call); }

#define PK_ELEMENTWISE(family, name, arity, expression)                                                      \
    PK_INLINE vf32 name##_function(vf32 a, vf32 b, vf32 c, const vf32 *params) {                             \
        return (void)b, (void)c, expression;                                                                 \
    }                                                                                                        \
    PK_FOR_FLOATS(PK_ELEMENTWISE_KERNEL, family, name, arity)

#define PK_UNARY(name, expression) PK_ELEMENTWISE(unary, name, 1, vfma(expression, params[2], params[3]))
#define PK_BINARY(name, expression) PK_ELEMENTWISE(binary, name, 2, vclamp(expression, params[0], params[1]))
