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

// Four vectors in packed order, which are zero past `count`. Each is at most 2^29.
PK_INLINE void exponentials(context shared, const char *x, int64_t count, uint8_t most, vi32 e[4]) {
    const vi32 distances = (vi32)(most - (vu8)load_unsigned(shared, x, count));
    PK_UNROLLED(i, 4) {
        const vi32 d = vpair_bytes(distances, distances, i),
                   live = vpair_bytes(shared.last_bytes, shared.last_bytes, i);
        e[i] = __builtin_convertvector(
            vlookup16(shared.params->coarse, d >> 4) * vlookup16(shared.params->fine, d), vi32);
        if (count < PK_VECTOR_BYTES) e[i] &= live != 0;
    }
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
        const vi32 low = combine_rows(SUM, lows), high = combine_rows(SUM, highs);
        vf32 scales = vsplat(1);
        for (int r = 0; r < rows; r++) ((float *)&scales)[r] = (float)(((int64_t)high[r] << 15) + low[r]);
        scales = params.codes.scale / scales, e = kept;
        for (int r = 0; r < rows; r++) {
            FOR_PIECES(held.columns, PK_VECTOR_BYTES, {
                vi32 steps[4];
                if (!keeps)
                    exponentials(shared, row_of(held.x[0], first + r) + column, count, (uint8_t)most[r], e);
                PK_UNROLLED(i, 4) steps[i] = vrescale(e[i], vsplat(scales[r]));
                vstore_first_bytes(row_of(held.y, first + r) + column, vnarrow(steps, 4, target), count);
                e += 4 * keeps;
            });
        }
    }
}
