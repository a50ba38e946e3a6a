// What the Winograd transforms of one and of two dimensions share.
#pragma once
#include "pykernels/simd/float_parts.h"

PK_INLINE vf32 scaled_plus(float factor, vf32 x, vf32 y) { return vfma(vsplat(factor), x, y); }

// Lane i has the sum of all the lanes of x[i % 4].
PK_INLINE vf32 sums_of_four(const vf32 *x) {
    const vi32 is_odd = (vlane_numbers() & 1) != 0, is_high = (vlane_numbers() & 2) != 0;
    const vf32 low = vselect(is_odd, x[1], x[0]) + vswap_lanes(vselect(is_odd, x[0], x[1]), 1);
    const vf32 high = vselect(is_odd, x[3], x[2]) + vswap_lanes(vselect(is_odd, x[2], x[3]), 1);
    vf32 sums = vselect(is_high, high, low) + vswap_lanes(vselect(is_high, low, high), 2);
    PK_UNROLLED(level, __builtin_ctz(PK_LANES) - 2) sums += vswap_lanes(sums, 4 << level);
    return sums;
}
