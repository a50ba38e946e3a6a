// 8-bit GEMM. One body gives codes, f32 or int32; the last two leave the registers through memory.
#include "pykernels/requantize.h"

typedef int gemm_format;
#define GEMM_FINISH_TILE finish_tile
#include "gemm_dot.h"

PK_INLINE void finish_tile(gemm_format, int rows, int vectors, const pk_gemm_call *, int64_t first,
                           void *sums);
#include "pykernels/gemm_body.h"

enum { SCALES, BIASES, ROW_FACTORS, OUTLIERS };

PK_INLINE const char *column_row(const pk_gemm_call *call, int vectors, int row) {
    return call->column_data + row * vectors * PK_VECTOR_BYTES;
}

// Adds what the weights' zero points leave over: a few outliers, or a multiple of each row's sum.
PK_INLINE void add_corrections(int rows, int vectors, const pk_gemm_call *call, int64_t first,
                               gemm_sums sums) {
    const char *entry = column_row(call, vectors, OUTLIERS);
    for (; __builtin_expect(((const pk_outlier *)entry)->taps_back, 0);
         entry += 2 * vectors * PK_VECTOR_BYTES) {
        const pk_outlier outlier = *(const pk_outlier *)entry;
        const char *a[GEMM_MAX_ROWS];
        PK_UNROLLED(r, rows) {
            a[r] = call->table
                       ? call->table[(call->taps - outlier.taps_back) * call->table_stride + first + r]
                       : call->a + (first + r) * call->a_stride;
        }
        gemm_advance(0, rows, vectors, sums, a, call->depth - outlier.bytes_back, 4,
                     entry + vectors * PK_VECTOR_BYTES);
    }
    if (__builtin_expect(call->row_data != 0, 0)) {
        PK_UNROLLED(v, vectors) {
            const vu32 factors =
                (vu32)vload_ints(column_row(call, vectors, ROW_FACTORS) + v * PK_VECTOR_BYTES);
            PK_UNROLLED(r, rows)
                sums[r][v] =
                    (vf32)((vu32)sums[r][v] + factors * ((const uint32_t *)call->row_data)[first + r]);
        }
    }
}

static __attribute__((noinline)) void store_wide(const pk_gemm_call *call, int64_t first, int rows,
                                                 int vectors, const vf32 *sums) {
    const pk_gemm_call held = *call;
    const int is_float = ((const pk_gemm_int8_params *)held.params)->output == PK_OUTPUT_F32;
    for (int v = 0; v * PK_LANES < held.columns; v++) {
        const vf32 scale = vload(PK_f32, column_row(&held, vectors, SCALES) + v * PK_VECTOR_BYTES);
        const vf32 bias = vload(PK_f32, column_row(&held, vectors, BIASES) + v * PK_VECTOR_BYTES);
        for (int r = 0; r < rows; r++) {
            vf32 y = sums[r * vectors + v];
            if (is_float) y = vclamp(vto_float((vi32)y) * scale + bias, vsplat(held.low), vsplat(held.high));
            vstore_first(PK_f32, held.c + (first + r) * held.c_stride + v * PK_VECTOR_BYTES, y,
                         held.columns - v * PK_LANES);
        }
    }
}

// Up to `quarters` quarters of a vector, by the narrowest access that holds them.
PK_INLINE vi32 load_quarters(const char *p, int quarters, int64_t count) {
    if (!PK_MASKED_ACCESS && quarters < 3 && count == quarters * PK_LANES) {
        vi32 x = {0};
        PK_UNROLLED(i, quarters * PK_LANES / 4) x[i] = vsplat_word(p + 4 * i)[0];
        return x;
    }
    return vload_first_bytes(p, count);
}

PK_INLINE void store_quarters(char *p, vi32 x, int quarters, int64_t count) {
    if (quarters <= 2)
        vstore_half(p, vhalf_of(x, 0), count);
    else
        vstore_first_bytes(p, x, count);
}

PK_INLINE void store_codes(int rows, int vectors, const pk_gemm_call *call, int64_t first, gemm_sums sums,
                           int has_residual) {
    const pk_gemm_int8_params *params = call->params;
    const pk_code_params addition = params->addition;
    const vnarrowing target = vnarrowing_of(&params->target);
    const int64_t c_stride = call->c_stride, residual_stride = call->residual_stride;
    PK_UNROLLED(group, PK_CEIL_DIV(vectors, 4)) {
        const int quarters = PK_MIN(vectors - 4 * group, 4), column = group * PK_VECTOR_BYTES;
        const int64_t count = PK_MIN(call->columns - column, quarters * PK_LANES);
        if (group && count <= 0) return;
        char *c = call->c + first * c_stride + column;
        const char *residual = has_residual ? call->residual + first * residual_stride + column : 0;
        vf32 scales[4];
        PK_UNROLLED(v, quarters)
            scales[v] = vload(PK_f32, call->column_data + 4 * column + v * PK_VECTOR_BYTES);
        PK_UNROLLED(r, rows) {
            vi32 steps[4];
            PK_UNROLLED(v, quarters) steps[v] = vrescale((vi32)sums[r][4 * group + v], scales[v]);
            vi32 codes = vnarrow(steps, quarters, target);
            if (has_residual) {
                const vi32 other = load_quarters(residual + r * residual_stride, quarters, count);
                codes = vadd_codes(codes, vto_packed_order(other), quarters, &addition);
            }
            store_quarters(c + r * c_stride, vto_memory_order(codes), quarters, count);
        }
    }
}

PK_INLINE void finish_tile(gemm_format format, int rows, int vectors, const pk_gemm_call *call, int64_t first,
                           void *tile) {
    vf32(*sums)[GEMM_MAX_VECTORS] = ((void)format, tile);
    if (!call->partial) add_corrections(rows, vectors, call, first, sums);
    if (call->partial || ((const pk_gemm_int8_params *)call->params)->output != PK_OUTPUT_CODES) {
        vf32 spilled[GEMM_MAX_ROWS * GEMM_MAX_VECTORS];
        char *place = call->partial ? call->partial + first * vectors * PK_VECTOR_BYTES : (char *)spilled;
        PK_UNROLLED(r, rows)
            PK_UNROLLED(v, vectors) vstore(PK_f32, place + (r * vectors + v) * PK_VECTOR_BYTES, sums[r][v]);
        if (!call->partial) store_wide(call, first, rows, vectors, spilled);
    } else if (call->residual) {
        store_codes(rows, vectors, call, first, sums, 1);
    } else {
        store_codes(rows, vectors, call, first, sums, 0);
    }
}

#define GEMM(height, vectors)                                                                                \
    PK_KERNEL(gemm, int8, height##x##vectors##v, rows = height, columns = vectors * PK_LANES, step = 4,      \
              DOT_TRAITS) {                                                                                  \
        gemm(0, height, vectors, call);                                                                      \
    }

#if PK_DOT_INSTRUCTIONS > 1 // widened operands take twice the registers
GEMM(4, 2)
#if PK_REGISTERS >= 32
GEMM(4, 4)
#endif
#elif PK_REGISTERS >= 32
GEMM(8, 1)
GEMM(6, 2)
GEMM(7, 3)
GEMM(6, 4)
#else
GEMM(6, 2)
GEMM(4, 3)
#endif
