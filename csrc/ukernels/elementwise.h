// The loop of elementwise float kernels. An operator is one expression in a, b and params.
#pragma once
#include "pykernels/contracts/map.h"
#include "pykernels/kernel.h"

PK_INLINE vf32 load_operand(pk_float type, const pk_block *block, int64_t row, int64_t column,
                            int64_t count) {
    const char *line = block->data + row * block->row_stride;
    return block->column_stride ? vload_first(type, line + column * type, count) : vbroadcast(type, line);
}

#define ELEMENTWISE(type, family, name, arity, expression)                                                   \
    PK_INLINE void name##_##type##_at(const pk_map_call *call, int64_t row, int64_t column, int64_t count) { \
        vf32 params[PK_MAP_PARAMS] __attribute__((unused));                                                  \
        PK_UNROLLED(i, PK_MAP_PARAMS) params[i] = vsplat(call->params[i]);                                   \
        vf32 a = load_operand(PK_##type, &call->x[0], row, column, count);                                   \
        vf32 b __attribute__((unused)) = load_operand(PK_##type, &call->x[arity - 1], row, column, count);   \
        vstore_first(PK_##type, call->y.data + row * call->y.row_stride + column * PK_##type, expression,    \
                     count);                                                                                 \
    }                                                                                                        \
    PK_KERNEL(family, name##_##type, vector) {                                                               \
        const pk_map_call held = *call;                                                                      \
        for (int64_t row = 0; row < held.rows; row++) {                                                      \
            int64_t column = 0;                                                                              \
            for (; column + PK_LANES <= held.columns; column += PK_LANES)                                    \
                name##_##type##_at(&held, row, column, PK_LANES);                                            \
            if (column < held.columns) name##_##type##_at(&held, row, column, held.columns - column);        \
        }                                                                                                    \
    }
