// Softmax of codes. The exponentials come from two small tables and add up as integers, in any order.
#include "rows.h"

enum {
    KEPT_VECTORS = 256
}; // of exponentials, between the two passes; those of longer rows are computed twice

// What a row's pieces share.
typedef struct {
    const pk_code_softmax_params *params;
    vi32 flip, last_bytes; // the mask of a row's last, partial vector
} context;

PK_INLINE vi32 load_unsigned(context shared, const char *x, int64_t count) {
    const vi32 codes = vload_first_bytes(x, count) ^ shared.flip;
    return count == PK_VECTOR_BYTES ? codes : codes & shared.last_bytes;
}

// Each lane's largest code, as a normal float that has it in its low byte.
PK_INLINE vi32 largest_codes(context shared, const char *x, int64_t length) {
    vi32 most = {0};
    FOR_PIECES(length, PK_VECTOR_BYTES, most = vmax_bytes(most, load_unsigned(shared, x + column, count)));
    most = vmax_bytes(most, most >> 16);
    return (vmax_bytes(most, most >> 8) & 0xff) | 0x3f000000;
}

// Four vectors, which are zero past `count`. Each is at most 2^29. A whole piece is in packed order. A
// partial one is in memory order, so that its empty vectors can be skipped.
PK_INLINE void exponentials(context shared, const char *x, int64_t count, uint8_t most, vi32 e[4]) {
    vi32 distances = (vi32)(most - (vu8)(vload_first_bytes(x, count) ^ shared.flip));
    if (count < PK_VECTOR_BYTES) distances = vto_packed_order(distances);
    e[1] = e[2] = e[3] = (vi32){0};
    PK_UNROLLED(i, 4) {
        if (i && i * PK_LANES >= count) break;
        const vi32 d = vpair_bytes(distances, distances, i);
        e[i] = __builtin_convertvector(
            vlookup16(shared.params->coarse, d >> 4) * vlookup16(shared.params->fine, d), vi32);
        if (count < PK_VECTOR_BYTES) e[i] &= vlane_numbers() < (int32_t)count - i * PK_LANES;
    }
}

// f32(high * 2^15 + low), which is below 2^46, from two parts that convert exactly.
PK_INLINE vf32 joined(vu32 high, vu32 low) {
    high += low >> 15;
    return vto_float((vi32)(high >> 8)) * 0x1p23f + vto_float((vi32)((high & 0xff) << 15 | (low & 0x7fff)));
}

// Rows have fewer than 2^17 elements. Several go together, so that one tree reduces them all.
PK_KERNEL(codes, softmax, vector) {
    const pk_map_call held = *call;
    const pk_code_softmax_params params = *(const pk_code_softmax_params *)held.x[1].data;
    const vi32 all = vsplat_int(-1);
    const context shared = {&params, vsplat_word(params.codes.flips[0]),
                            vload_first_bytes(&all, held.columns % PK_VECTOR_BYTES)};
    const vnarrowing target = vnarrowing_of(&params.codes.target);
    const int64_t row_vectors = 4 * PK_CEIL_DIV(held.columns, PK_VECTOR_BYTES);
    const int keeps = row_vectors <= KEPT_VECTORS,
              together = keeps ? (int)PK_MIN(KEPT_VECTORS / row_vectors, PK_LANES) : 1;
    vi32 kept[KEPT_VECTORS], lows[PK_LANES] = {{0}}, highs[PK_LANES] = {{0}};
    for (int64_t first = 0; first < held.rows; first += together) {
        const int rows = (int)PK_MIN(held.rows - first, together);
        for (int r = 0; r < rows; r++)
            lows[r] = largest_codes(shared, row_of(held.x[0], first + r), held.columns);
        const vi32 most = combine_rows(FLOAT_MAXIMUM, lows);
        vi32 *e = kept;
        for (int r = 0; r < rows; r++) {
            const char *x = row_of(held.x[0], first + r);
            vu32 low = {0}, high = {0};
            FOR_PIECES(held.columns, PK_VECTOR_BYTES, {
                exponentials(shared, x + column, count, (uint8_t)most[r], e);
                const vu32 sum = (vu32)(e[0] + e[1]) + (vu32)(e[2] + e[3]);
                low += sum & 0x7fff, high += sum >> 15, e += 4 * keeps;
            });
            lows[r] = (vi32)low, highs[r] = (vi32)high;
        }
        const vf32 scales =
            params.codes.scale / joined((vu32)combine_rows(SUM, highs), (vu32)combine_rows(SUM, lows));
        e = kept;
        for (int r = 0; r < rows; r++) {
            FOR_PIECES(held.columns, PK_VECTOR_BYTES, {
                vi32 steps[4] = {{0}};
                if (!keeps)
                    exponentials(shared, row_of(held.x[0], first + r) + column, count, (uint8_t)most[r], e);
                PK_UNROLLED(i, 4)
                    if (!i || i * PK_LANES < count) steps[i] = vrescale(e[i], vsplat(scales[r]));
                const vi32 codes = vnarrow(steps, 4, target);
                vstore_first_bytes(row_of(held.y, first + r) + column,
                                   count < PK_VECTOR_BYTES ? vto_memory_order(codes) : codes, count);
                e += 4 * keeps;
            });
        }
    }
}
