#include "pykernels/contracts/winograd.h"
#include "pykernels/kernel.h"

// The products of a tile are typically four times the size of either row of its result. If they are far
// larger, they have cancelled, and their rounding errors would swamp that row.
#define MOST_CANCELLATION 48.0f

PK_INLINE void to_positions(int is_weights, const pk_winograd_call *shared) {
    const pk_winograd_call call = *shared;
    for (int64_t channel = 0; channel < call.channels; channel += PK_LANES) {
        vf32 x[2][2];
        PK_UNROLLED(i, 2)
            PK_UNROLLED(j, 2) {
                const char *part = call.pixels + i * call.row_stride + j * call.pixel_stride;
                __builtin_prefetch(part + 4 * channel + 2 * call.row_stride);
                x[i][j] = vload_first(PK_f32, part + 4 * channel, call.channels - channel);
            }
        // Weights are stored by panel, then by half of depth: x[i][j] is block (j, i) of the right side.
        const vf32 left[] = {x[0][0] + x[1][1], x[1][0] + x[1][1], x[0][0],          x[1][1],
                             x[0][0] + x[0][1], x[1][0] - x[0][0], x[0][1] - x[1][1]};
        const vf32 right[] = {x[0][0] + x[1][1], x[0][0],           x[1][0] - x[1][1], x[0][1] - x[0][0],
                              x[1][1],           x[0][0] + x[1][0], x[0][1] + x[1][1]};
        PK_UNROLLED(p, 7)
            vstore(PK_f32, call.positions + p * call.position_stride + 4 * channel,
                   is_weights ? right[p] : left[p]);
    }
}

PK_INLINE vf32 magnitude(vf32 x) { return (vf32)((vu32)x & 0x7fffffff); }

PK_KERNEL(strassen, weights, level1) { to_positions(1, call); }
PK_KERNEL(strassen, input, level1) { to_positions(0, call); }

PK_KERNEL(strassen, output, level1) {
    const pk_winograd_call held = *call;
    vf32 margins[2] = {{0}, {0}};
    for (int64_t channel = 0; channel < held.channels; channel += PK_LANES) {
        const int64_t count = held.channels - channel;
        vf32 m[7], products = {0};
        PK_UNROLLED(p, 7) {
            m[p] = vload_first(PK_f32, held.positions + p * held.position_stride + 4 * channel, count);
            products += magnitude(m[p]);
        }
        const vf32 sums[2][2] = {{(m[0] + m[3]) + (m[6] - m[4]), m[2] + m[4]},
                                 {m[1] + m[3], (m[0] - m[1]) + (m[2] + m[5])}};
        PK_UNROLLED(i, 2) {
            margins[i] +=
                vfma(magnitude(sums[i][0]) + magnitude(sums[i][1]), vsplat(MOST_CANCELLATION), -products);
            PK_UNROLLED(j, 2) {
                const int64_t offset = j * held.pixel_stride + 4 * channel;
                __builtin_prefetch(held.pixels + (i + 4) * held.row_stride + offset);
                if (held.residual)
                    __builtin_prefetch(held.residual + (i + 4) * held.residual_row_stride + offset);
                vf32 y = sums[i][j] + vload_first(PK_f32, held.bias + offset, count);
                if (held.residual)
                    y += vload_first(PK_f32, held.residual + i * held.residual_row_stride + offset, count);
                vstore_first(PK_f32, held.pixels + i * held.row_stride + offset,
                             vclamp(y, vsplat(held.low), vsplat(held.high)), count);
            }
        }
    }
    const float top = vsum_across(margins[0])[0], bottom = vsum_across(margins[1])[0];
    *held.rejected = !(top >= 0 && bottom >= 0 && top + bottom < __builtin_inff());
}
