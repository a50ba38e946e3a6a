// Functions of one code.
#include "rows.h"

PK_INLINE vi32 clamp_codes(vi32 x, vi32 flip, vnarrowing target) {
    const vi32 low = target.base ^ flip;
    return vmin_bytes(vmax_bytes(x ^ flip, low), (vi32)((vu8)low + (vu8)target.span)) ^ flip;
}

BYTE_MAP(flip, , (vi32)((vu8)OPERAND(0) ^ 0x80))
BYTE_MAP(clamp, PARAMS(1),
         clamp_codes(OPERAND(0), vsplat_word(params.flips[0]), vnarrowing_of(&params.target)))
BYTE_MAP(lookup, char table[256];
         memcpy(table, held.x[1].data, sizeof table), vlookup_bytes(table, OPERAND(0)))
