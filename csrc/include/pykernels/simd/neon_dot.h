// The NEON forms of dot.h. All three ISAs take signed codes, so that one's kernel can stand in for another's.
#pragma once
#define PK_DOT_SIGNED 1

PK_INLINE vi32 neon_dot16(vi32 sum, vi32 a, vi32 b) {
    const int32x4_t low = vmull_s16(vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b));
    return vadd_wrapping(sum, vpaddq_s32(low, vmull_high_s16((int16x8_t)a, (int16x8_t)b)));
}
#define vdot16 neon_dot16

#if PK_ISA_NEONDOT
#define vdot(sum, a, b) ((vi32)vdotq_s32(sum, (int8x16_t)(a), (int8x16_t)(b)))
// (a, lane, b, sum) is vdot with that lane of a in every lane.
#define vdot_lane(...) NEON_BY_LANE("sdot %0.4s, %1.16b, %2.4b", __VA_ARGS__)
#define PK_DOT_INSTRUCTIONS 1
#else
// Every lane's first two bytes, then every lane's last two. A tile does this once for each operand.
PK_INLINE int8x16_t neon_split_pairs(vi32 x) {
    return vqtbl1q_s8((int8x16_t)x, (uint8x16_t){0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15});
}

PK_INLINE vi32 neon_dot(vi32 sum, vi32 a, vi32 b, int is_small) {
    const int8x16_t x = neon_split_pairs(a), y = neon_split_pairs(b);
    const int16x8_t first = vmull_s8(vget_low_s8(x), vget_low_s8(y));
    if (is_small) return vpadalq_s16(sum, vmlal_high_s8(first, x, y));
    return vpadalq_s16(vpadalq_s16(sum, first), vmull_high_s8(x, y));
}
#define vdot(sum, a, b) neon_dot(sum, a, b, 0)
#define vdot_small(sum, a, b) neon_dot(sum, a, b, 1)
#endif

#if PK_ISA_NEONI8MM
// With two rows of eight bytes in a and two in b, lane 2 * i + j gains a's row i times b's row j.
PK_INLINE vf32 neon_dot_2x2(vf32 a, vf32 b, vf32 sum) {
    __asm__("smmla %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}
#define vdot_2x2 neon_dot_2x2
#endif
