// The loops that kernels of the codes contract share.
#pragma once
#include "pykernels/requantize.h"

// Whether vfma rounds only once.
#if PK_ISA_AVX2 || PK_ISA_AVX512 || PK_ISA_NEON
#define FMA_IS_FUSED 1
#else
#define FMA_IS_FUSED 0
#endif

PK_INLINE char *row_of(pk_block block, int64_t row) { return block.data + row * block.row_stride; }

// Runs the statement for each `width` of `length` items, with `column` and `count` set. Whole pieces get
// their own copy of it, in which `count` is a constant.
#define FOR_PIECES(length, width, ...)                                                                       \
    do {                                                                                                     \
        int64_t column = 0;                                                                                  \
        for (; column + (width) <= (length); column += (width)) {                                            \
            const int64_t count = (width);                                                                   \
            __VA_ARGS__;                                                                                     \
        }                                                                                                    \
        if (column < (length)) {                                                                             \
            const int64_t count = (length) - column;                                                         \
            __VA_ARGS__;                                                                                     \
        }                                                                                                    \
    } while (0)

// A kernel that makes a vector of bytes at a time. Its `expression` reads the inputs by OPERAND.
#define BYTE_MAP(name, parameters, expression)                                                               \
    PK_KERNEL(codes, name, vector) {                                                                         \
        const pk_map_call held = *call;                                                                      \
        parameters;                                                                                          \
        for (int64_t row = 0; row < held.rows; row++)                                                        \
            FOR_PIECES(held.columns, PK_VECTOR_BYTES,                                                        \
                       vstore_first_bytes(row_of(held.y, row) + column, expression, count));                 \
    }

PK_INLINE vi32 load_bytes(pk_block block, int64_t row, int64_t column, int64_t count) {
    const char *line = row_of(block, row);
    return block.column_stride ? vload_first_bytes(line + column, count) : (vi32)((vu8){0} + (uint8_t)*line);
}
#define OPERAND(i) load_bytes(held.x[i], row, column, count)
#define PARAMS(i) const pk_code_params params = *(const pk_code_params *)held.x[i].data

typedef enum { SUM, FLOAT_MAXIMUM } combination;

PK_INLINE vi32 combine(combination how, vi32 a, vi32 b) {
    return how == SUM ? vadd_wrapping(a, b) : (vi32)vat_least((vf32)a, (vf32)b);
}

// Lane i of the result combines all the lanes of rows[i]. Each level joins the neighbouring lanes of two
// vectors.
PK_INLINE vi32 combine_rows(combination how, vi32 rows[PK_LANES]) {
    PK_UNROLLED(level, __builtin_ctz(PK_LANES)) {
        PK_UNROLLED(i, PK_LANES / 2 >> level) {
            const vf32 a = (vf32)rows[2 * i], b = (vf32)rows[2 * i + 1];
            rows[i] = combine(how, (vi32)vshuffle(a, b, 2 * vlane_numbers()),
                              (vi32)vshuffle(a, b, 2 * vlane_numbers() + 1));
        }
    }
    return rows[0];
}
