// Vector maths on top of the primitives.
#pragma once
#include "../kernel.h"

// e^x for x <= 0. Results below the normal range are zero.
PK_INLINE vf32 vexp_nonpositive(vf32 x) {
    const vf32 rounder = vsplat(0x1.8p23f + 127); // leaves round(x / ln 2) + 127 in the low bits
    x = vat_least(vsplat(-88.0f), x);
    vf32 shifted = vfma(x, vsplat(0x1.715476p0f), rounder), n = shifted - rounder;
    vf32 r = vfma(n, vsplat(-0x1.7f7d1cp-20f), vfma(n, vsplat(-0x1.62e4p-1f), x));
    vf32 series = vsplat(1.0f / 5040);
    const float terms[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
    PK_UNROLLED(i, 7) series = vfma(series, r, vsplat(terms[i]));
    return series * (vf32)((vu32)shifted << 23);
}
