// Linear resize along one axis. Sums stay exact between the axes, so their order does not matter.
#include "rows.h"

// An element type, whose value is its size.
typedef enum { PK_codes = 1, PK_sums = 4 } element;

// f32(a * (2^11 - weight) + b * weight) / 2^11, of whole numbers below 2^20. It is rounded once either way.
PK_INLINE vf32 blend_sums(vf32 a, vf32 b, int32_t weight) {
    const float step = 1.0f / (1 << PK_BLEND_BITS);
    if (FMA_IS_FUSED) return vfma(b - a, vsplat((float)weight * step), a);
    const vi32 start = __builtin_convertvector(a, vi32), rise = __builtin_convertvector(b - a, vi32);
    return vto_float(start * (1 << PK_BLEND_BITS) + rise * weight) * step;
}

PK_INLINE void blend(element from, element to, const pk_map_call *call) {
    const pk_map_call held = *call;
    const pk_code_params params = *(const pk_code_params *)held.x[2].data;
    const vi32 flip = vsplat_word(params.flips[0]);
    const vi32 bias = vsplat_int(-params.terms[0] * (1 << PK_BLEND_BITS));
    const vnarrowing target = vnarrowing_of(&params.target);
    const float scale = from == PK_sums ? params.scale * (1 << PK_BLEND_BITS) : params.scale;
    for (int64_t row = 0; row < held.rows; row++) {
        const pk_blend_row taps = *(const pk_blend_row *)row_of(held.x[1], row);
        const char *first = row_of(held.x[0], row) + taps.first,
                   *second = row_of(held.x[0], row) + taps.second;
        char *y = row_of(held.y, row);
        const int32_t weight = (int32_t)taps.weight;
        const vi32 weights = vsplat_int(weight << 16 | ((1 << PK_BLEND_BITS) - weight));
        FOR_PIECES(held.columns, PK_VECTOR_BYTES, {
            vi32 steps[4] = {{0}}, a = {0}, b = {0};
            if (from == PK_codes) {
                a = vto_packed_order(vload_first_bytes(first + column, count) ^ flip);
                b = vto_packed_order(vload_first_bytes(second + column, count) ^ flip);
            }
            PK_UNROLLED(i, 4) {
                const int64_t at = (column + i * PK_LANES) * PK_sums, left = count - i * PK_LANES;
                if (left <= 0) break;
                const vf32 sum = from == PK_codes
                                     ? vto_float(vdot16(bias, vpair_bytes(a, b, i), weights))
                                     : blend_sums(vload_first(PK_f32, first + at, left),
                                                  vload_first(PK_f32, second + at, left), weight);
                if (to == PK_sums)
                    vstore_first(PK_f32, y + at, sum, left);
                else
                    steps[i] = vround_to_int(sum * scale);
            }
            if (to == PK_codes)
                vstore_first_bytes(y + column, vto_memory_order(vnarrow(steps, 4, target)), count);
        });
    }
}

#define BLEND(from, to)                                                                                      \
    PK_KERNEL(codes, blend_##from##_##to, vector) { blend(PK_##from, PK_##to, call); }

BLEND(codes, codes)
BLEND(codes, sums)
BLEND(sums, codes)
