// Each code and its position make one key. Keys read as normal floats, whose maximum every ISA has.
#include "rows.h"

PK_KERNEL(codes, argmax, vector) {
    const pk_map_call held = *call;
    const int32_t pattern = 0x3f000000 | (int32_t)held.params[0] << 16 | (int32_t)held.params[1];
    for (int64_t first = 0; first < held.rows; first += PK_LANES) {
        const char *x[PK_LANES];
        vi32 best[PK_LANES];
        PK_UNROLLED(r, PK_LANES)
            x[r] = row_of(held.x[0], PK_MIN(first + r, held.rows - 1)), best[r] = (vi32){0};
        FOR_PIECES(held.columns, PK_LANES, {
            const vi32 live = vlane_numbers() < (int32_t)count,
                       places = (vlane_numbers() + (int32_t)column) ^ pattern;
            PK_UNROLLED(r, PK_LANES)
                best[r] = combine(FLOAT_MAXIMUM, best[r],
                                  (vload_codes(x[r] + column, count) << 16 ^ places) & live);
        });
        const vi32 found = (combine_rows(FLOAT_MAXIMUM, best) ^ pattern) & 0xffff;
        const int rows = (int)PK_MIN(held.rows - first, PK_LANES);
        for (int r = 0; r < rows; r++) *(int64_t *)row_of(held.y, first + r) = found[r];
    }
}
