// Circular functions and their inverses.
#pragma once
#include "math.h"

float sinf(float), cosf(float), tanf(float);

#define PK_HALF_PI 1.5707964f
#define PK_LARGEST_ANGLE 50000 // beyond it, the reduction would need more digits of pi

// Redoes the `hard` lanes of `result` with a function of the C library.
static __attribute__((noinline, cold, unused)) vf32 vredo(vi32 hard, float (*function)(float), vf32 x,
                                                          vf32 result) {
    for (int lane = 0; lane < PK_LANES; lane++)
        if (hard[lane]) result[lane] = function(x[lane]);
    return result;
}

// x - quarters * pi / 2. All parts of pi / 2 but the last are short enough for exact products.
PK_INLINE vf32 vreduce_angle(vf32 x, vf32 quarters) {
    const float parts[] = {0x1.92p0f, 0x1.fbp-12f, 0x1.51p-22f, 0x1.0b4612p-34f};
    PK_UNROLLED(i, 4) x = vfma(quarters, vsplat(-parts[i]), x);
    return x;
}

PK_INLINE vf32 vsine_wave(vf32 x, int is_cosine) {
    vf32 a = vabs(x), halves = vfma(a, vsplat(0.31830987f), vsplat(is_cosine * 0.5f)) + PK_ROUNDER;
    vf32 r = vreduce_angle(a, vfma(halves - PK_ROUNDER, vsplat(2), vsplat(-is_cosine))), z = r * r;
    vf32 y = vfma(vpolynomial(z, 2.6051698e-06f, -0.00019809447f, 0.0083330665f, -0.1666666f), r * z, r);
    y = vflip_sign(y, (vf32)((vu32)halves << 31 ^ (is_cosine ? (vu32){0} : (vu32)x)));
    vi32 hard = a > PK_LARGEST_ANGLE;
    return vany(hard) ? vredo(hard, is_cosine ? cosf : sinf, x, y) : y;
}

PK_INLINE vf32 vtan(vf32 x) {
    vf32 rounded = vfma(x, vsplat(0.63661975f), vsplat(PK_ROUNDER)), quarters = rounded - PK_ROUNDER;
    vf32 r = vreduce_angle(x, quarters), z = r * r; // r is within pi / 4
    vf32 series =
        vpolynomial(z, 0.009594555f, 0.0027684134f, 0.02464809f, 0.05335053f, 0.1333953f, 0.3333313f);
    vf32 y = vfma(series, r * z, r);
    y = vselect(((vi32)rounded & 1) != 0, -1 / y, y);
    vi32 hard = (vabs(x) > PK_LARGEST_ANGLE) | (vabs(r) < vabs(quarters) * 0x1p-28f); // or next to a pole
    return vany(hard) ? vredo(hard, tanf, x, y) : y;
}

// The angle of the point (run, rise), neither of them negative.
PK_INLINE vf32 vslope_angle(vf32 rise, vf32 run) {
    vi32 is_steep = rise > run;
    vf32 r = vselect(is_steep, run, rise) / vselect(is_steep, rise, run), z = r * r; // 0 to 1
    vf32 series = vpolynomial(z, 0.0029203598f, -0.01636652f, 0.043209426f, -0.075519934f, 0.10665893f,
                              -0.14211024f, 0.19993769f, -0.33333153f);
    vf32 angle = vfma(series, r * z, r);
    return vselect(is_steep, PK_HALF_PI - angle, angle);
}

PK_INLINE vf32 vatan(vf32 x) { return vflip_sign(vslope_angle(vabs(x), vsplat(1)), x); }

PK_INLINE vf32 vatan2(vf32 y, vf32 x) {
    vf32 tie = vselect(y == 0, vsplat(0), vsplat(PK_HALF_PI / 2)); // two zeros or infinities have no ratio
    vf32 angle = vselect(vabs(y) == vabs(x), tie, vslope_angle(vabs(y), vabs(x)));
    return vflip_sign(vselect((vi32)x < 0, 2 * PK_HALF_PI - angle, angle), y);
}

// asin(a) for a up to 1/2, and acos(a) / 2 above that.
PK_INLINE vf32 vshort_arc(vf32 a) {
    vf32 z = vselect(a > 0.5f, (1 - a) * 0.5f, a * a), r = vselect(a > 0.5f, vsqrt(z), a);
    return vfma(vpolynomial(z, 0.042158306f, 0.024184778f, 0.04546915f, 0.074953094f, 0.16666752f), r * z, r);
}

PK_INLINE vf32 vasin(vf32 x) {
    vf32 arc = vshort_arc(vabs(x));
    return vflip_sign(vselect(vabs(x) > 0.5f, PK_HALF_PI - 2 * arc, arc), x);
}

PK_INLINE vf32 vacos(vf32 x) {
    vf32 arc = vflip_sign(vshort_arc(vabs(x)), x);
    return vselect(vabs(x) > 0.5f, vselect(x < 0, vsplat(2 * PK_HALF_PI), vsplat(0)) + 2 * arc,
                   PK_HALF_PI - arc);
}
