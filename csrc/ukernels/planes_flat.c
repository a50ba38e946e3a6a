// Depthwise convolution that treats a plane as one long row, so that no width wastes lanes or misaligns a
// store. Each column of taps is summed first; the sums are then shifted across, masked at the edges and
// added.
#include "pykernels/contracts/planes.h"
#include "pykernels/simd/lanes.h"

enum { MAX_SIZE = 5 };

typedef struct {
    const float *x;
    int64_t width;
    uint64_t interior; // how many vectors' starts have all their rows inside the plane
    vf32 bias, weights[MAX_SIZE][MAX_SIZE];
} plane;

PK_INLINE void sum_columns(int size, const plane *in, int64_t at, const uint16_t *edges, vf32 *sums) {
    const int reach = size / 2;
    vf32 rows[MAX_SIZE];
    const float *x = in->x + at - reach * in->width;
    // Larger kernels hide the cost of masking every row.
    if (size == 3 && __builtin_expect((uint64_t)(at - reach * in->width) < in->interior, 1)) {
        PK_UNROLLED(i, size) rows[i] = vload(PK_f32, x + i * in->width);
    } else {
        PK_UNROLLED(i, size) {
            rows[i] = vload(PK_f32, x + i * in->width);
            if (i != reach) rows[i] = vkeep(vlanes_of_bits(edges[size - 1 + i - (i > reach)]), rows[i]);
        }
    }
    PK_UNROLLED(k, size)
        sums[k] = k == reach ? vfma(rows[0], in->weights[0][k], in->bias) : rows[0] * in->weights[0][k];
    PK_UNROLLED(i, size - 1)
        PK_UNROLLED(k, size) sums[k] = vfma(rows[i + 1], in->weights[i + 1][k], sums[k]);
}

PK_INLINE void flat_depthwise(int size, const pk_planes_call *shared) {
    const pk_planes_call call = *shared;
    const int reach = size / 2;
    const vf32 low = vsplat(call.low), high = vsplat(call.high);
    const int64_t pixels = call.x_height * call.x_width, per_vector = 2 * (size - 1);
    plane in = {.width = call.x_width,
                .interior = PK_MAX(pixels - 2 * reach * call.x_width - PK_LANES + 1, 0)};
    for (int64_t channel = call.channel; channel < call.channel_end; channel++) {
        const float *table = (const float *)call.table + channel * (1 + size * size);
        const uint16_t *edges = call.edges + call.begin / PK_LANES * per_vector;
        float *y = (float *)(call.y + channel * call.y_stride);
        in.x = (const float *)(call.x + channel * call.x_stride), in.bias = vsplat(table[0]);
        PK_UNROLLED(i, size)
            PK_UNROLLED(k, size) in.weights[i][k] = vsplat(table[1 + i * size + k]);
        vf32 before[MAX_SIZE] = {0}, here[MAX_SIZE];
        if (call.begin) sum_columns(size, &in, call.begin - PK_LANES, edges - per_vector, before);
        sum_columns(size, &in, call.begin, edges, here);
        for (int64_t at = call.begin; at < call.end; at += PK_LANES, edges += per_vector) {
            vf32 sum = here[reach], after[MAX_SIZE];
            PK_UNROLLED(k, reach) {
                sum += vkeep(vlanes_of_bits(edges[k]), vslide(before[k], here[k], PK_LANES - reach + k));
                before[k] = here[k];
            }
            if (__builtin_expect(at + PK_LANES < pixels, 1))
                sum_columns(size, &in, at + PK_LANES, edges + per_vector, after);
            else
                PK_UNROLLED(k, size) after[k] = low;
            PK_UNROLLED(k, reach)
                sum += vkeep(vlanes_of_bits(edges[reach + k]),
                             vslide(here[reach + 1 + k], after[reach + 1 + k], k + 1));
            vstore(PK_f32, y + at, vclamp(sum, low, high));
            PK_UNROLLED(k, size) here[k] = after[k];
        }
    }
}

PK_KERNEL(planes, flat_depthwise_f32, 3x3, size = 3) { flat_depthwise(3, call); }
PK_KERNEL(planes, flat_depthwise_f32, 5x5, size = 5) { flat_depthwise(5, call); }
