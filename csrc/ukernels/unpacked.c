#include "pykernels/contracts/unpacked.h"
#include "pykernels/kernel.h"

enum { GROUP = 4, MOST_SWEPT = 8, PREFETCH_BYTES = 512 };
#define AXPY_VECTORS 32

PK_INLINE void finish(pk_float type, const pk_gemm_call *call, int64_t row, int64_t column, vf32 sum) {
    const int64_t count = call->columns - column;
    sum += vload(PK_f32, call->initial + column * PK_f32);
    if (call->residual)
        sum += vload_first(type, call->residual + row * call->residual_stride + column * type, count);
    vstore_first(type, call->c + row * call->c_stride + column * type,
                 vclamp(sum, vsplat(call->low), vsplat(call->high)), count);
}

// Lane i of the result is the sum of the lanes of sums[i % GROUP].
PK_INLINE vf32 sum_each(vf32 *sums) {
    const vi32 lanes = vlane_numbers();
    PK_UNROLLED(level, __builtin_ctz(PK_LANES)) {
        const vi32 own = lanes + (lanes >> level & 1) * PK_LANES;
        PK_UNROLLED(i, GROUP >> (level + 1))
            sums[i] = vshuffle(sums[2 * i], sums[2 * i + 1], own) +
                      vshuffle(sums[2 * i], sums[2 * i + 1], own ^ (1 << level));
        if (GROUP >> level <= 1) sums[0] += vswap_lanes(sums[0], 1 << level);
    }
    return sums[0];
}

// The products of one line with a group of others, repeated across the lanes.
PK_INLINE vf32 dot_group(pk_float type, const char *one, const char *others, int64_t stride, int64_t depth) {
    vf32 sums[2 * GROUP]; // two sums for each hide the multiply-add's latency
    PK_UNROLLED(i, 2 * GROUP) sums[i] = (vf32){0};
    int64_t k = 0;
    for (; k + 2 * PK_LANES <= depth; k += 2 * PK_LANES) {
        PK_UNROLLED(i, 2 * GROUP) {
            const int64_t offset = (k + i / GROUP * PK_LANES) * type;
            __builtin_prefetch(others + i % GROUP * stride + offset + PREFETCH_BYTES);
            sums[i] =
                vfma(vload(type, one + offset), vload(type, others + i % GROUP * stride + offset), sums[i]);
        }
    }
    PK_UNROLLED(i, GROUP) sums[i] += sums[GROUP + i];
    for (; k < depth; k += PK_LANES) {
        const vf32 x = vload_first(type, one + k * type, depth - k);
        PK_UNROLLED(i, GROUP)
            sums[i] = vfma(x, vload_first(type, others + i * stride + k * type, depth - k), sums[i]);
    }
    return sum_each(sums);
}

// Each row meets the columns in groups. Then each column that is left meets the rows as a group.
PK_INLINE void dot_tile(pk_float type, const pk_gemm_call *call, int64_t row, int rows, int64_t column) {
    const int64_t stride = *(const int64_t *)call->params;
    const int width = (int)PK_MIN(call->columns - column, PK_LANES), grouped = width - width % GROUP;
    const char *a = call->a + row * call->a_stride, *weights = call->weights + column * stride;
    vf32 sums[GROUP] = {{0}};
    for (int lane = 0; lane < grouped; lane += GROUP) {
        for (int r = 0; r < rows; r++) {
            const vf32 products =
                dot_group(type, a + r * call->a_stride, weights + lane * stride, stride, call->depth);
            sums[r] = vselect(vlane_numbers() >= lane, products, sums[r]);
        }
    }
    for (int lane = grouped; lane < width; lane++) {
        const vf32 products =
            dot_group(type, weights + lane * stride, a, rows > 1 ? call->a_stride : 0, call->depth);
        PK_UNROLLED(r, GROUP) sums[r] = vselect(vlane_numbers() >= lane, vsplat(products[r]), sums[r]);
    }
    for (int r = 0; r < rows; r++) finish(type, call, row + r, column, sums[r]);
}

PK_INLINE void dot(pk_float type, const pk_gemm_call *call) {
    for (int64_t column = 0; column < call->columns; column += PK_LANES) {
        for (int64_t row = 0, rows; row < call->rows; row += rows) {
            rows = call->rows - row >= GROUP ? GROUP : 1;
            dot_tile(type, call, row, (int)rows, column);
        }
    }
}

// Adds a few rows of the weights to the sums of `rows` rows of `a`, of which those past the last repeat it.
PK_INLINE void axpy_sweep(pk_float type, int rows, int depth, const pk_gemm_call *call, int64_t row,
                          int64_t k, vf32 (*sums)[AXPY_VECTORS]) {
    const int64_t stride = *(const int64_t *)call->params;
    const char *weights = call->weights + k * stride;
    vf32 a[GROUP][MOST_SWEPT];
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
            axpy_rows(type, 1, MOST_SWEPT, call, row);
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
