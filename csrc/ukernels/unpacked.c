#include "pykernels/contracts/unpacked.h"
#include "pykernels/kernel.h"

enum { GROUP = 4, MAX_VECTORS = 8, TALL_VECTORS = PK_REGISTERS / 8 };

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

// Rows past the last repeat it. Only a tile of one vector may have fewer columns.
PK_INLINE void axpy_tile(pk_float type, int rows, int vectors, const pk_gemm_call *call, int64_t row,
                         int64_t column) {
    const int64_t stride = *(const int64_t *)call->params,
                  count = vectors == 1 ? call->columns - column : PK_LANES;
    const char *a[GROUP], *weights = call->weights + column * type;
    vf32 sums[GROUP][MAX_VECTORS];
    PK_UNROLLED(r, rows) {
        a[r] = call->a + PK_MIN(row + r, call->rows - 1) * call->a_stride;
        PK_UNROLLED(v, vectors) sums[r][v] = (vf32){0};
    }
    for (int64_t k = 0; k < call->depth; k++, weights += stride) {
        PK_UNROLLED(v, vectors) {
            if (vectors > 1 && v * PK_LANES * type % 64 == 0)
                __builtin_prefetch(weights + 8 * stride + v * PK_LANES * type);
            const vf32 w = vload_first(type, weights + v * PK_LANES * type, count);
            PK_UNROLLED(r, rows) sums[r][v] = vfma(vbroadcast(type, a[r] + k * type), w, sums[r][v]);
        }
    }
    PK_UNROLLED(r, rows) {
        if (row + r >= call->rows) break;
        PK_UNROLLED(v, vectors) finish(type, call, row + r, column + v * PK_LANES, sums[r][v]);
    }
}

PK_INLINE void axpy(pk_float type, const pk_gemm_call *call) {
    int64_t column = 0;
    for (; call->rows == 1 && column + MAX_VECTORS * PK_LANES <= call->columns;
         column += MAX_VECTORS * PK_LANES)
        axpy_tile(type, 1, MAX_VECTORS, call, 0, column);
    for (; column + TALL_VECTORS * PK_LANES <= call->columns; column += TALL_VECTORS * PK_LANES)
        for (int64_t row = 0; row < call->rows; row += GROUP)
            axpy_tile(type, GROUP, TALL_VECTORS, call, row, column);
    for (; column < call->columns; column += PK_LANES)
        for (int64_t row = 0; row < call->rows; row += GROUP) axpy_tile(type, GROUP, 1, call, row, column);
}

#define UNPACKED(type, name, vectors)                                                                        \
    PK_KERNEL(unpacked, name##_##type, vector, rows = 4, columns = vectors * PK_LANES) {                     \
        const pk_gemm_call held = *call;                                                                     \
        name(PK_##type, &held);                                                                              \
    }

PK_FOR_FLOATS(UNPACKED, dot, 4)
PK_FOR_FLOATS(UNPACKED, axpy, 8)
