// The NEON forms of packing.h.
#pragma once

#define NEON_ZIP(bits, a, b, high)                                                                           \
    ((vi32)((high) ? vzip2q_u##bits((vu##bits)(a), (vu##bits)(b))                                            \
                   : vzip1q_u##bits((vu##bits)(a), (vu##bits)(b))))
#define vzip8(a, b, high) NEON_ZIP(8, a, b, high)
#define vzip16(a, b, high) NEON_ZIP(16, a, b, high)
#define vmin_bytes(a, b) ((vi32)vminq_u8((vu8)(a), (vu8)(b)))
#define vmax_bytes(a, b) ((vi32)vmaxq_u8((vu8)(a), (vu8)(b)))
#define vhalf_of(x, high) ((vhalf)((high) ? vget_high_s32(x) : vget_low_s32(x)))

PK_INLINE vi16 neon_pack32(const vi32 *x) { return vqmovn_high_s32(vqmovn_s32(x[0]), x[1]); }
PK_INLINE vi32 neon_pack16(vi16 low, vi16 high) { return (vi32)vqmovun_high_s16(vqmovun_s16(low), high); }
#define vpack_bytes(x) neon_pack16(neon_pack32(x), neon_pack32((x) + 2))
#define vpack_codes(x, offset)                                                                               \
    neon_pack16(vqaddq_s16(neon_pack32(x), (vi16)(offset)), vqaddq_s16(neon_pack32((x) + 2), (vi16)(offset)))

// An index beyond the 64 bytes of a lookup gives zero.
PK_INLINE vi32 neon_lookup64(const void *table, vu8 indices) {
    return (vi32)vqtbl4q_u8(vld1q_u8_x4(table), indices);
}

PK_INLINE vi32 neon_lookup_bytes(const char *table, vi32 x) {
    vi32 found = {0};
    PK_UNROLLED(i, 4) found |= neon_lookup64(table + 64 * i, (vu8)x - (uint8_t)(64 * i));
    return found;
}
#define vlookup_bytes neon_lookup_bytes
#define vlookup16(table, indices)                                                                            \
    ((vf32)neon_lookup64(table, (vu8)((vu32)((indices) & 15) * 0x04040404 + 0x03020100)))
