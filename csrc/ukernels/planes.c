// The channel-major companions of the sparse product. Each walks down a column of vectors.
#include "pykernels/contracts/planes.h"
#include "pykernels/simd/lanes.h"

enum { MAX_SIZE = 5 };

// A last, partial vector moves left to overlap the one before it.
#define FOR_COLUMNS(column, width)                                                                           \
    for (int64_t next = 0, column; column = PK_MAX(PK_MIN(next, (width) - PK_LANES), 0), next < (width);     \
         next += PK_LANES)

PK_INLINE void store_row(float *y, vf32 values, int64_t width) {
    if (width >= PK_LANES)
        vstore(PK_f32, y, values);
    else
        vstore_lanes(y, values, width);
}

// For each of `size` taps across: which of the loads at `x + offset` lie within the row.
typedef struct {
    vlanes inside[MAX_SIZE];
} row_edges;

PK_INLINE int load_count(int size, int stride) { return stride == 1 ? size : size > 2 ? 3 : 2; }
PK_INLINE int load_offset(int stride, int load) { return stride == 1 ? load : load * PK_LANES; }

PK_INLINE row_edges find_edges(int size, int stride, int64_t start, int64_t width) {
    row_edges edges;
    PK_UNROLLED(i, load_count(size, stride))
        edges.inside[i] = vlanes_below(vlane_numbers() + (int32_t)(start + load_offset(stride, i)), width);
    return edges;
}

// Lane i of taps[k] is x[i * stride + k].
PK_INLINE void load_taps(int size, int stride, const float *x, const row_edges *edges, vf32 *taps) {
    vf32 loaded[MAX_SIZE];
    const vi32 lane = vlane_numbers();
    PK_UNROLLED(i, load_count(size, stride))
        loaded[i] = vkeep(edges->inside[i], vload(PK_f32, x + load_offset(stride, i)));
    PK_UNROLLED(k, size) {
        if (stride == 1)
            taps[k] = loaded[k];
        else if (k < 2)
            taps[k] = vshuffle(loaded[0], loaded[1], 2 * lane + k);
        else
            taps[k] = vshuffle(taps[k - 2], loaded[2], lane + 1 + ((lane == PK_LANES - 1) & (k - 2)));
    }
}

// Adds an input row to each open sum. `depth` is its row in the window of sums[0].
PK_INLINE void feed_row(int size, int stride, int depth, const float *x, const row_edges *edges,
                        const vf32 *weights, vf32 *sums) {
    vf32 taps[MAX_SIZE];
    load_taps(size, stride, x, edges, taps);
    PK_UNROLLED(k, size)
        PK_UNROLLED(i, depth / stride + 1)
            sums[i] = vfma(taps[k], weights[(depth - i * stride) * size + k], sums[i]);
}

PK_INLINE void depthwise(int size, int stride, const pk_planes_call *shared) {
    const pk_planes_call call = *shared;
    const int open = PK_CEIL_DIV(size, stride);
    const uint64_t height = (uint64_t)call.x_height;
    const vf32 low = vsplat(call.low), high = vsplat(call.high);
    for (int64_t channel = call.channel; channel < call.channel_end; channel++) {
        const float *table = (const float *)call.table + channel * (1 + size * size);
        vf32 weights[MAX_SIZE * MAX_SIZE], sums[MAX_SIZE];
        PK_UNROLLED(i, size * size) weights[i] = vsplat(table[1 + i]);
        FOR_COLUMNS(column, call.y_width) {
            const int64_t start = column * stride - call.left;
            const row_edges edges = find_edges(size, stride, start, call.x_width);
            int64_t row = call.begin * stride - call.top;
            const float *x = (const float *)(call.x + channel * call.x_stride) + row * call.x_width + start;
            float *y = (float *)(call.y + channel * call.y_stride) + call.begin * call.y_width + column;
            PK_UNROLLED(i, open) sums[i] = vsplat(table[0]);
            PK_UNROLLED(depth, size - stride) {
                if ((uint64_t)row < height) feed_row(size, stride, depth, x, &edges, weights, sums);
                row++, x += call.x_width;
            }
            for (int64_t left = call.end - call.begin; left > 0; left--, y += call.y_width) {
                PK_UNROLLED(i, stride) {
                    __builtin_prefetch((const char *)x + call.x_stride);
                    if (stride > 1) __builtin_prefetch((const char *)(x + PK_LANES) + call.x_stride);
                    if (__builtin_expect((uint64_t)row < height, 1))
                        feed_row(size, stride, size - stride + i, x, &edges, weights, sums);
                    row++, x += call.x_width;
                }
                store_row(y, vclamp(sums[0], low, high), call.y_width);
                PK_UNROLLED(i, open - 1) sums[i] = sums[i + 1];
                sums[open - 1] = vsplat(table[0]);
            }
        }
    }
}

PK_INLINE void patches(int stride, const pk_planes_call *shared) {
    const pk_planes_call call = *shared;
    for (int64_t channel = call.channel; channel < call.channel_end; channel++) {
        const pk_patch patch = ((const pk_patch *)call.table)[channel];
        const float *plane = (const float *)(call.x + patch.channel * call.x_stride);
        FOR_COLUMNS(column, call.y_width) {
            const int64_t start = column * stride - patch.left;
            const row_edges edges = find_edges(1, stride, start, call.x_width);
            float *y = (float *)(call.y + channel * call.y_stride) + column;
            for (int64_t row = call.begin; row < call.end; row++) {
                const int64_t source = row * stride - patch.top;
                vf32 tap = {0};
                if ((uint64_t)source < (uint64_t)call.x_height)
                    load_taps(1, stride, plane + source * call.x_width + start, &edges, &tap);
                store_row(y + row * call.y_width, tap, call.y_width);
            }
        }
    }
}

#define DEPTHWISE(k, s)                                                                                      \
    PK_KERNEL(planes, depthwise_f32, k##x##k##_stride##s, size = k, stride = s) { depthwise(k, s, call); }
DEPTHWISE(3, 1)
DEPTHWISE(3, 2)
DEPTHWISE(5, 1)
DEPTHWISE(5, 2)

PK_KERNEL(planes, patches_f32, stride1, stride = 1) { patches(1, call); }
PK_KERNEL(planes, patches_f32, stride2, stride = 2) { patches(2, call); }

PK_KERNEL(planes, depth_to_space_f32, block2) {
    const pk_planes_call held = *call;
    const vi32 zipped = (vlane_numbers() >> 1) + (vlane_numbers() & 1) * PK_LANES;
    for (int64_t channel = held.channel; channel < held.channel_end; channel++) {
        for (int64_t row = held.begin; row < held.end; row++) {
            const int32_t *sources = (const int32_t *)held.table + 4 * channel + 2 * (row & 1);
            const float *x = (const float *)held.x + (row >> 1) * held.x_width;
            float *y = (float *)(held.y + channel * held.y_stride) + row * held.y_width;
            FOR_COLUMNS(column, held.y_width) {
                const char *pair = (const char *)(x + (column >> 1));
                const vf32 even = vload(PK_f32, pair + sources[0] * held.x_stride);
                const vf32 odd = vload(PK_f32, pair + sources[1] * held.x_stride);
                store_row(y + column, vshuffle(even, odd, zipped), held.y_width);
            }
        }
    }
}

typedef struct {
    vi32 places[2];
    vf32 weights[2];
    vlanes used[2];
} column_taps;

PK_INLINE vf32 resize_across(const float *x, const column_taps *taps) {
    const vf32 near = vload(PK_f32, x), far = vload(PK_f32, x + PK_LANES);
    return vfma(vkeep(taps->used[0], vshuffle(near, far, taps->places[0])), taps->weights[0],
                vkeep(taps->used[1], vshuffle(near, far, taps->places[1])) * taps->weights[1]);
}

PK_KERNEL(planes, resize_f32, two_taps) {
    const pk_planes_call held = *call;
    const pk_tap_pairs across = held.column_taps, down = held.row_taps;
    FOR_COLUMNS(column, held.y_width) {
        const int32_t start = across.first[column];
        column_taps taps;
        PK_UNROLLED(i, 2) {
            const int32_t *places = i ? across.second : across.first;
            const float *weights = i ? across.second_weight : across.first_weight;
            taps.places[i] = (vi32)vload_first(PK_f32, places + column, held.y_width) - start;
            taps.places[i] &= 2 * PK_LANES - 1;
            taps.weights[i] = vload_first(PK_f32, weights + column, held.y_width);
            taps.used[i] = vlanes_below(taps.weights[i] == 0, 1);
        }
        for (int64_t channel = held.channel; channel < held.channel_end; channel++) {
            const float *x = (const float *)(held.x + channel * held.x_stride) + start;
            float *y = (float *)(held.y + channel * held.y_stride) + column;
            for (int64_t row = held.begin; row < held.end; row++) {
                vf32 sum = {0};
                if (down.first_weight[row] != 0)
                    sum = resize_across(x + down.first[row] * held.x_width, &taps) * down.first_weight[row];
                if (down.second_weight[row] != 0)
                    sum = vfma(resize_across(x + down.second[row] * held.x_width, &taps),
                               vsplat(down.second_weight[row]), sum);
                store_row(y + row * held.y_width, sum, held.y_width);
            }
        }
    }
}
