// Addition, multiplication and the mean of codes.
#include "../codes/rows.h"

PK_INLINE vi32 multiply_codes(vi32 a, vi32 b, const pk_code_params *params) {
    const vi32 operands[2] = {a ^ vsplat_word(params->flips[0]), b ^ vsplat_word(params->flips[1])};
    vi32 steps[4], zero = {0};
    PK_UNROLLED(quarter, 4) {
        vi32 factors[2];
        PK_UNROLLED(i, 2) {
            const vi32 words = (vi32)((vi16)vzip8(operands[i], zero, quarter / 2) - params->terms[i]);
            factors[i] = vzip16(words, zero, quarter % 2);
        }
        steps[quarter] = vrescale(vdot16(zero, factors[0], factors[1]), vsplat(params->scale));
    }
    return vnarrow(steps, 4, vnarrowing_of(&params->target));
}

BYTE_MAP(add, PARAMS(2), vadd_codes(OPERAND(0) ^ vsplat_word(params.flips[0]), OPERAND(1), 4, &params))
BYTE_MAP(multiply, PARAMS(2), multiply_codes(OPERAND(0), OPERAND(1), &params))

PK_KERNEL(codes, mean, vector) {
    const pk_map_call held = *call;
    PARAMS(1);
    // The codes get the sign that vdot takes. Past the end of a row, their weight is zero.
    const vi32 flip = (vi32)((vu8)vsplat_word(params.flips[0]) ^ (PK_DOT_SIGNED << 7)),
               ones = vsplat_int(0x01010101);
    const vi32 last_ones = vload_first_bytes(&ones, held.columns % PK_VECTOR_BYTES);
    const int32_t bias = (int32_t)(held.columns * (128 * PK_DOT_SIGNED - params.terms[0]));
    const vf32 scale = vsplat(params.scale / (float)held.columns);
    for (int64_t first = 0; first < held.rows; first += PK_LANES) {
        const int rows = (int)PK_MIN(held.rows - first, PK_LANES);
        vi32 totals[PK_LANES] = {{0}};
        if (rows == PK_LANES && held.columns <= PK_VECTOR_BYTES) {
            const vi32 weights = vload_first_bytes(&ones, held.columns);
            PK_UNROLLED(r, PK_LANES)
                totals[r] = vdot_small(
                    totals[r], vload_first_bytes(row_of(held.x[0], first + r), held.columns) ^ flip, weights);
        } else {
            for (int r = 0; r < rows; r++) {
                const char *x = row_of(held.x[0], first + r);
                vi32 sum = {0};
                FOR_PIECES(held.columns, PK_VECTOR_BYTES,
                           sum += vdot_small((vi32){0}, vload_first_bytes(x + column, count) ^ flip,
                                             count == PK_VECTOR_BYTES ? ones : last_ones));
                totals[r] = sum;
            }
        }
        const vi32 steps = vrescale(combine_rows(SUM, totals) + bias, scale);
        const vu8 codes = (vu8)vto_memory_order(vnarrow(&steps, 1, vnarrowing_of(&params.target)));
        vstore_first_bytes(held.y.data + first, (vi32)codes, rows);
    }
}
