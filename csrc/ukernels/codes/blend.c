// Linear resize along one axis. Sums stay exact between the axes, so their order does not matter.
#include "rows.h"

// An element type, whose value is its size.
typedef enum { PK_codes = 1, PK_sums = 4 } element;

PK_INLINE vi32 load_elements(element type, const char *p, int64_t count, vi32 flip) {
    return type == PK_codes ? vload_codes(p, count) ^ flip : (vi32)vload_first(PK_f32, p, count);
}

PK_INLINE void blend(element from, element to, const pk_map_call *call) {
    const pk_map_call held = *call;
    const pk_code_params params = *(const pk_code_params *)held.x[2].data;
    const vi32 flip = vsplat_int(params.flips[0][0]);
    const vnarrowing target = vnarrowing_of(&params.target);
    for (int64_t row = 0; row < held.rows; row++) {
        const pk_blend_row taps = *(const pk_blend_row *)row_of(held.x[1], row);
        const char *x = row_of(held.x[0], row);
        char *y = row_of(held.y, row);
        const int32_t weight = (int32_t)taps.weight;
        const vi32 weights = vsplat_int(weight << 16 | ((1 << PK_BLEND_BITS) - weight));
        const vi32 bias = vsplat_int(-params.terms[0] * (1 << PK_BLEND_BITS));
        FOR_PIECES(held.columns, PK_VECTOR_BYTES, {
            vi32 steps[4] = {{0}};
            PK_UNROLLED(i, 4) {
                const int64_t at = column + i * PK_LANES, left = count - i * PK_LANES;
                if (left <= 0) break;
                const vi32 a = load_elements(from, x + taps.first + at * from, left, flip);
                const vi32 b = load_elements(from, x + taps.second + at * from, left, flip);
                const vi32 sum = from == PK_codes ? vdot16(bias, a | b << 16, weights)
                                                  : (vi32)((vu32)a << PK_BLEND_BITS) + (b - a) * weight;
                if (to == PK_sums)
                    vstore_first(PK_f32, y + at * to, (vf32)sum, left);
                else
                    steps[i] = vrescale(sum, vsplat(params.scale));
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
