// Sets of lanes, for loads that hang over the edge of a row; and four broadcasts for the price of one load.
#pragma once
#include "../kernel.h"

#ifdef PK_ISA_AVX512
typedef __mmask16 vlanes;
PK_INLINE vlanes vlanes_below(vi32 positions, int64_t limit) {
    return _mm512_cmplt_epu32_mask((__m512i)positions, _mm512_set1_epi32((int)limit));
}
PK_INLINE vlanes vlanes_of_bits(uint16_t bits) { return bits; }
PK_INLINE vf32 vkeep(vlanes lanes, vf32 x) { return _mm512_maskz_mov_ps(lanes, x); }
#else
typedef vi32 vlanes;
// The lanes whose position is in [0, limit).
PK_INLINE vlanes vlanes_below(vi32 positions, int64_t limit) { return (vu32)positions < (uint32_t)limit; }
PK_INLINE vlanes vlanes_of_bits(uint16_t bits) { return (1 << vlane_numbers() & bits) != 0; }
// Zeroes the other lanes.
PK_INLINE vf32 vkeep(vlanes lanes, vf32 x) { return (vf32)(lanes & (vi32)x); }
#endif

// A vector's worth of `a` followed by `b`, from lane `count` on.
PK_INLINE vf32 vslide(vf32 a, vf32 b, int count) {
#ifdef PK_ISA_AVX512 // GCC would spend a register on the indices
#define SLIDE_BY(n)                                                                                          \
    if (count == n) return (vf32)_mm512_alignr_epi32((__m512i)b, (__m512i)a, n)
    SLIDE_BY(1);
    SLIDE_BY(2);
    SLIDE_BY(14);
    SLIDE_BY(15);
#undef SLIDE_BY
#endif
    return vshuffle(a, b, vlane_numbers() + count);
}

// Four floats, in every group of four lanes.
PK_INLINE vf32 vload_quad(const void *p) {
#if defined PK_ISA_AVX512
    return _mm512_broadcast_f32x4(_mm_loadu_ps(p));
#elif defined PK_ISA_AVX2
    return _mm256_broadcast_ps(p);
#else
    vf32 quads = {0};
    PK_UNROLLED(i, PK_LANES / 4) memcpy((char *)&quads + 16 * i, p, 16);
    return quads;
#endif
}

PK_INLINE vf32 vsplat_from_quad(vf32 quads, int index) {
    return vshuffle(quads, quads, (vlane_numbers() & ~3) + index);
}
