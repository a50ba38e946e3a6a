// Softmax of codes. The exponentials come from two small tables and add up as integers, in any order.
#include "rows.h"

// Past `count`, the lanes are zero.
PK_INLINE vi32 exponentials(const pk_code_softmax_params *params, const char *x, int64_t count, vi32 flip,
                            vi32 most) {
    const vi32 distance = most - (vload_codes(x, count) ^ flip);
    const vi32 e = __builtin_convertvector(
        vlookup16(params->coarse, distance >> 4) * vlookup16(params->fine, distance), vi32);
    return count >= PK_LANES ? e : e & (vlane_numbers() < (int32_t)count);
}

PK_INLINE vi32 largest_code(const char *x, int64_t length, vi32 flip, vi32 last_bytes) {
    vi32 most = {0};
    FOR_PIECES(length, PK_VECTOR_BYTES,
               most = vmax_bytes(most, (vload_first_bytes(x + column, count) ^ flip) &
                                           (count == PK_VECTOR_BYTES ? vsplat_int(-1) : last_bytes)));
    PK_UNROLLED(level, __builtin_ctz(PK_LANES))
        most = vmax_bytes(most, (vi32)vswap_lanes((vf32)most, 1 << level));
    most = vmax_bytes(most, most >> 16);
    return vmax_bytes(most, most >> 8) & 0xff;
}

// In every lane, the sum of all the lanes, of which `low` holds the bits below 2^15 and `high` the rest.
PK_INLINE vf32 total_of(vi32 low, vi32 high) {
    PK_UNROLLED(level, __builtin_ctz(PK_LANES)) {
        low = vadd_wrapping(low, (vi32)vswap_lanes((vf32)low, 1 << level));
        high = vadd_wrapping(high, (vi32)vswap_lanes((vf32)high, 1 << level));
    }
    return vsplat((float)(((int64_t)(uint32_t)high[0] << 15) + (uint32_t)low[0]));
}

enum { TOGETHER = 8 }; // rows, whose reductions then overlap

// Rows have fewer than 2^17 elements.
PK_KERNEL(codes, softmax, vector) {
    const pk_map_call held = *call;
    const pk_code_softmax_params params = *(const pk_code_softmax_params *)held.x[1].data;
    const vi32 flips = vsplat_word(params.codes.flips[0]), flip = flips & 0xff, all = vsplat_int(-1);
    const vi32 last_bytes = vload_first_bytes(&all, held.columns % PK_VECTOR_BYTES);
    const vnarrowing target = vnarrowing_of(&params.codes.target);
    for (int64_t first = 0; first < held.rows; first += TOGETHER) {
        const int rows = (int)PK_MIN(held.rows - first, TOGETHER);
        vi32 most[TOGETHER];
        vf32 scales[TOGETHER];
        for (int r = 0; r < rows; r++)
            most[r] = largest_code(row_of(held.x[0], first + r), held.columns, flips, last_bytes);
        for (int r = 0; r < rows; r++) {
            const char *x = row_of(held.x[0], first + r);
            vi32 low = {0}, high = {0};
            FOR_PIECES(held.columns, PK_LANES, {
                const vi32 e = exponentials(&params, x + column, count, flip, most[r]);
                low = vadd_wrapping(low, e & 0x7fff), high = vadd_wrapping(high, e >> 15);
            });
            scales[r] = params.codes.scale / total_of(low, high);
        }
        for (int r = 0; r < rows; r++) {
            const char *x = row_of(held.x[0], first + r);
            FOR_PIECES(held.columns, PK_VECTOR_BYTES, {
                vi32 steps[4] = {{0}};
                PK_UNROLLED(i, 4) {
                    if (count > i * PK_LANES)
                        steps[i] = vrescale(exponentials(&params, x + column + i * PK_LANES,
                                                         count - i * PK_LANES, flip, most[r]),
                                            scales[r]);
                }
                vstore_first_bytes(row_of(held.y, first + r) + column,
                                   vto_memory_order(vnarrow(steps, 4, target)), count);
            });
        }
    }
}
