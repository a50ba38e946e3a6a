// The range of floats, found on their bits. As signed integers, positive floats keep their order and lie
// above all negative ones; as unsigned integers, negative floats lie on top in order of magnitude. NaN
// lies beyond infinity either way, so it costs nothing to notice.
#pragma once
#include "dot.h"

#ifdef PK_X86
#define vgreater_signed(a, b) ((vf32)PK_X86(max_epi32)((vx86)(a), (vx86)(b)))
#define vgreater_unsigned(a, b) ((vf32)PK_X86(max_epu32)((vx86)(a), (vx86)(b)))
#else
PK_INLINE vf32 vgreater_signed(vf32 a, vf32 b) { return vselect((vi32)a > (vi32)b, a, b); }
PK_INLINE vf32 vgreater_unsigned(vf32 a, vf32 b) { return vselect((vu32)a > (vu32)b, a, b); }
#endif

typedef struct {
    vf32 least, greatest;
} vbounds;

PK_INLINE vbounds vbounds_of_zero(void) { return (vbounds){vsplat(-0.0f), vsplat(0.0f)}; }

PK_INLINE vbounds vbounds_merge(vbounds a, vbounds b) {
    return (vbounds){vgreater_unsigned(a.least, b.least), vgreater_signed(a.greatest, b.greatest)};
}

PK_INLINE vbounds vbounds_with(vbounds bounds, vf32 x) { return vbounds_merge(bounds, (vbounds){x, x}); }

// The result is in every lane.
PK_INLINE vbounds vbounds_across(vbounds x) {
    PK_UNROLLED(level, __builtin_ctz(PK_LANES))
        x = vbounds_merge(x,
                          (vbounds){vswap_lanes(x.least, 1 << level), vswap_lanes(x.greatest, 1 << level)});
    return x;
}
