// The primitives under math.h: signs, rounding, exponents and the square root.
#pragma once
#include "../kernel.h"

#define PK_INFINITY __builtin_inff()
#define PK_NAN __builtin_nanf("")

PK_INLINE vf32 vabs(vf32 x) { return (vf32)((vi32)x & INT32_MAX); }
PK_INLINE vf32 vflip_sign(vf32 x, vf32 by) { return (vf32)((vi32)x ^ ((vi32)by & INT32_MIN)); }
PK_INLINE vf32 vcopysign(vf32 x, vf32 from) { return vflip_sign(vabs(x), from); }

// Adding this to a float below 2^22 rounds it to an integer, which lands in the low bits of the sum.
#define PK_ROUNDER 0x1.8p23f

#if defined(PK_ISA_AVX512)
#define PK_ROUNDED(x, mode) ((vf32)_mm512_roundscale_ps(x, _MM_FROUND_##mode | _MM_FROUND_NO_EXC))
#define vsqrt(x) ((vf32)_mm512_sqrt_ps(x))
#define vany(mask) (_mm512_movepi32_mask((__m512i)(mask)) != 0)
#define vscale(x, n) ((vf32)_mm512_scalef_ps(x, n))
#define vscale_gradually vscale
#define vwiden_peak(peak, x) ((vf32)_mm512_range_ps(peak, x, 11))
#elif defined(PK_ISA_AVX2)
#define PK_ROUNDED(x, mode) ((vf32)_mm256_round_ps(x, _MM_FROUND_##mode | _MM_FROUND_NO_EXC))
#define vsqrt(x) ((vf32)_mm256_sqrt_ps(x))
#define vany(mask) (_mm256_movemask_ps((__m256)(mask)) != 0)
#endif

#ifdef PK_ROUNDED
PK_INLINE vf32 vrint(vf32 x) { return PK_ROUNDED(x, TO_NEAREST_INT); }
PK_INLINE vf32 vfloor(vf32 x) { return PK_ROUNDED(x, TO_NEG_INF); }
PK_INLINE vf32 vtrunc(vf32 x) { return PK_ROUNDED(x, TO_ZERO); }
#else
PK_INLINE vf32 vrint(vf32 x) {
    return vselect(vabs(x) < 0x1p23f, vflip_sign(vabs(x) + 0x1p23f - 0x1p23f, x), x);
}
PK_INLINE vf32 vfloor(vf32 x) { return vrint(x) - vselect(vrint(x) > x, vsplat(1), vsplat(0)); }
PK_INLINE vf32 vtrunc(vf32 x) { return vflip_sign(vfloor(vabs(x)), x); }
#endif

#ifndef vsqrt
PK_INLINE vf32 vsqrt(vf32 x) {
    PK_UNROLLED(lane, PK_LANES) x[lane] = __builtin_sqrtf(x[lane]);
    return x;
}
#endif

// The larger of `peak` and |x|. It may lose a NaN.
#ifndef vwiden_peak
PK_INLINE vf32 vwiden_peak(vf32 peak, vf32 x) { return vat_least(peak, vabs(x)); }
#endif

#ifndef vany
PK_INLINE int vany(vi32 mask) {
    int any = 0;
    PK_UNROLLED(lane, PK_LANES) any |= mask[lane];
    return any;
}
#endif

// x * 2^n, for x near 1 and whole n from -126 to 129. It may be zero when n is -126.
#ifndef vscale
PK_INLINE vf32 vscale(vf32 x, vf32 n) { return (x + x) * (vf32)((vu32)(n + (PK_ROUNDER + 126)) << 23); }

// The same for n from -252 to 254, with subnormal results.
PK_INLINE vf32 vscale_gradually(vf32 x, vf32 n) {
    const vu32 biased = (vu32)(n + (PK_ROUNDER + 254)), half = biased >> 1;
    return x * (vf32)(half << 23) * (vf32)((biased - half) << 23);
}
#endif

// x - floor(x), which goes with an `exponent` for vscale. Both suit 2^x for any x.
#ifdef PK_ISA_AVX512
PK_INLINE vf32 vfraction(vf32 x, vf32 *exponent) {
    return *exponent = x, _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}
#else
PK_INLINE vf32 vfraction(vf32 x, vf32 *exponent) {
    x = vclamp(x, vsplat(-126), vsplat(129));
    return *exponent = vfloor(x), x - *exponent;
}
#endif

// How many elements of a row to store on their own, so that no later store crosses a cache line.
// It does not pay in a short row.
PK_INLINE int64_t vlanes_to_boundary(pk_float type, const char *row, int64_t length) {
    return length < 16 * PK_LANES ? 0 : (int64_t)(-(uintptr_t)row / type % PK_LANES);
}
