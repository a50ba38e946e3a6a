#include "pykernels/contracts/unpacked.h"
#include "pykernels/kernel.h"

enum {
    GROUP = 4,
    MAX_VECTORS = 8,
};
#define AXPY_VECTORS 32

PK_INLINE void finish(pk_float type, const pk_gemm_call *call, int64_t row, int64_t column, vf32 sum) {
    const int64_t count = call->columns - column;
    sum += vload(PK_f32, call->initial + column * PK_f32);
    if (call->residual)
        sum += vload_first(type, call->residual + row * call->residual_stride + column * type, count);
    vstore_first(type, call->c + row * call->c_stride + column * type,
                 vclamp(sum, vsplat(call->low), vsplat(call->high)), count);
}

// Lane i of the result is the sum of the lanes of sums[i % count]. `count` is a power of two.
PK_INLINE vf32 sum_each(int count, vf32 *sums) {
    const vi32 lanes = vlane_numbers();
    PK_UNROLLED(level, __builtin_ctz(PK_LANES)) {
        const vi32 own = lanes + (lanes >> level & 1) * PK_LANES;
        PK_UNROLLED(i, count >> (level + 1))
            sums[i] = vshuffle(sums[2 * i], sums[2 * i + 1], own) +
                      vshuffle(sums[2 * i], sums[2 * i + 1], own ^ (1 << level));
        if (count >> level <= 1) sums[0] += vswap_lanes(sums[0], 1 << level);
    }
    return sums[0];
}

// The products of one row with `count` columns, repeated across the lanes.
PK_INLINE vf32 dot_columns(pk_float type, int count, const char *a, const char *weights, int64_t stride,
                           int64_t depth) {
    const int chains = MAX_VECTORS / count; // independent sums hide the multiply-add's latency
    vf32 sums[MAX_VECTORS];
    PK_UNROLLED(i, MAX_VECTORS) sums[i] = (vf32){0};
    int64_t k = 0;
    for (; k + chains * PK_LANES <= depth; k += chains * PK_LANES) {
        PK_UNROLLED(i, MAX_VECTORS) {
            const int64_t offset = (k + i / count * PK_LANES) * type;
            sums[i] =
                vfma(vload(type, a + offset), vload(type, weights + i % count * stride + offset), sums[i]);
        }
    }
    PK_UNROLLED(i, MAX_VECTORS)
        if (i >= count) sums[i % count] += sums[i];
    for (; k < depth; k += PK_LANES) {
        const vf32 x = vload_first(type, a + k * type, depth - k);
        PK_UNROLLED(i, count)
            sums[i] = vfma(x, vload_first(type, weights + i * stride + k * type, depth - k), sums[i]);
    }
    return sum_each(count, sums);
}

PK_INLINE void dot(pk_float type, const pk_gemm_call *call) {
    const int64_t stride = *(const int64_t *)call->params;
    for (int64_t column = 0; column < call->columns; column += PK_LANES) {
        const int width = (int)PK_MIN(call->columns - column, PK_LANES);
        for (int64_t row = 0; row < call->rows; row++) {
            const char *a = call->a + row * call->a_stride;
            vf32 sums = {0};
            for (int lane = 0; lane < width;) {
                const char *weights = call->weights + (column + lane) * stride;
                const vi32 is_new = vlane_numbers() >= lane;
                if (width - lane >= GROUP)
                    sums = vselect(is_new, dot_columns(type, GROUP, a, weights, stride, call->depth), sums),
                    lane += GROUP;
                else
                    sums = vselect(is_new, dot_columns(type, 1, a, weights, stride, call->depth), sums),
                    lane++;
            }
            finish(type, call, row, column, sums);
        }
    }
}

// Adds a few rows of the weights to the sums of `rows` rows of `a`, of which those past the last repeat it.
PK_INLINE void axpy_sweep(pk_float type, int rows, int depth, const pk_gemm_call *call, int64_t row,
                          int64_t k, vf32 (*sums)[AXPY_VECTORS]) {
    const int64_t stride = *(const int64_t *)call->params;
    const char *weights = call->weights + k * stride;
    vf32 a[GROUP][MAX_VECTORS];
    PK_UNROLLED(r, rows)
        PK_UNROLLED(i, depth)
            a[r][i] =
                vbroadcast(type, call->a + PK_MIN(row + r, call->rows - 1) * call->a_stride + (k + i) * type);
    for (int64_t v = 0; v * PK_LANES < call->columns; v++, weights += PK_LANES * type) {
        vf32 sum[GROUP];
        PK_UNROLLED(r, rows) sum[r] = sums[r][v];
        PK_UNROLLED(i, depth) {
            __builtin_prefetch(weights + (depth + i) * stride);
            const vf32 w = vload_first(type, weights + i * stride, call->columns - v * PK_LANES);
            PK_UNROLLED(r, rows) sum[r] = vfma(a[r][i], w, sum[r]);
        }
        PK_UNROLLED(r, rows) sums[r][v] = sum[r];
    }
}

PK_INLINE void axpy_rows(pk_float type, int rows, int depth, const pk_gemm_call *call, int64_t row) {
    const int64_t vectors = PK_CEIL_DIV(call->columns, PK_LANES);
    vf32 sums[GROUP][AXPY_VECTORS];
    for (int64_t v = 0; v < vectors; v++)
        PK_UNROLLED(r, rows) sums[r][v] = (vf32){0};
    int64_t k = 0;
    for (; k + depth <= call->depth; k += depth) axpy_sweep(type, rows, depth, call, row, k, sums);
    for (; k < call->depth; k++) axpy_sweep(type, rows, 1, call, row, k, sums);
    for (int64_t r = 0; r < PK_MIN(rows, call->rows - row); r++)
        for (int64_t v = 0; v < vectors; v++) finish(type, call, row + r, v * PK_LANES, sums[r][v]);
}

// The sums stay in memory, so that the weights are read in long runs.
PK_INLINE void axpy(pk_float type, const pk_gemm_call *call) {
    for (int64_t row = 0; row < call->rows; row += GROUP) {
        if (call->rows - row == 1)
            axpy_rows(type, 1, MAX_VECTORS, call, row);
        else
            axpy_rows(type, GROUP, PK_REGISTERS / 8, call, row);
    }
}

#define UNPACKED(type, name, vectors)                                                                        \
    PK_KERNEL(unpacked, name##_##type, vector, rows = 4, columns = vectors * PK_LANES) {                     \
        const pk_gemm_call held = *call;                                                                     \
        name(PK_##type, &held);                                                                              \
    }

PK_FOR_FLOATS(UNPACKED, dot, 4)
PK_FOR_FLOATS(UNPACKED, axpy, AXPY_VECTORS)
