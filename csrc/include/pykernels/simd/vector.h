// The vector layer: this ISA's primitives, and float loads and stores for each storage type.
#pragma once
#include PK_SIMD_HEADER
#include "defaults.h"

// A storage type, whose value is its size. Arithmetic is always f32. Bodies take it as a constant.
typedef enum { PK_f16 = 2, PK_f32 = 4 } pk_float;

// Instantiates `list(type, ...)` for each storage type; PK_##type is the matching pk_float.
#define PK_FOR_FLOATS(list, ...) list(f32, __VA_ARGS__) list(f16, __VA_ARGS__)

// Loads the first `count` elements. Counts beyond a vector, or below zero, are clipped.
PK_INLINE vf32 vload_first(pk_float type, const void *p, int64_t count) {
    if ((!PK_MASKED_ACCESS || __builtin_constant_p(count)) && count >= PK_LANES) {
        vf32 x;
        vhalf h;
        if (type == PK_f32) return memcpy(&x, p, sizeof x), x;
        return memcpy(&h, p, sizeof h), vwiden_f16(h);
    }
    count = PK_MAX(PK_MIN(count, PK_LANES), 0);
    return type == PK_f32 ? vload_lanes(p, count) : vwiden_f16(vload_halves(p, count));
}

PK_INLINE void vstore_first(pk_float type, void *p, vf32 x, int64_t count) {
    if ((!PK_MASKED_ACCESS || __builtin_constant_p(count)) && count >= PK_LANES) {
        if (type == PK_f32) {
            memcpy(p, &x, sizeof x);
        } else {
            vhalf h = vnarrow_f16(x);
            memcpy(p, &h, sizeof h);
        }
        return;
    }
    count = PK_MAX(PK_MIN(count, PK_LANES), 0);
    if (type == PK_f32)
        vstore_lanes(p, x, count);
    else
        vstore_halves(p, vnarrow_f16(x), count);
}

PK_INLINE vf32 vload(pk_float type, const void *p) { return vload_first(type, p, PK_LANES); }
PK_INLINE void vstore(pk_float type, void *p, vf32 x) { vstore_first(type, p, x, PK_LANES); }

PK_INLINE vf32 vbroadcast(pk_float type, const void *p) {
    if (type == PK_f32) return vsplat(*(const float *)p);
    return vwiden_f16((vhalf){0} + *(const uint16_t *)p);
}

PK_INLINE vf32 vclamp(vf32 x, vf32 low, vf32 high) { return vat_most(high, vat_least(low, x)); }

PK_INLINE vi32 vlane_numbers(void) {
    vi32 numbers = {0};
    PK_UNROLLED(lane, PK_LANES) numbers[lane] = lane;
    return numbers;
}

// Lane i of the result is lane indices[i] of `a` followed by `b`.
PK_INLINE vf32 vshuffle(vf32 a, vf32 b, vi32 indices) {
#ifdef __clang__
#ifdef vshuffle_variable // Clang finds the instruction only for constant indices
    if (!__builtin_constant_p(indices[0] + indices[PK_LANES - 1])) return vshuffle_variable(a, b, indices);
#endif
    vf32 result = {0};
    PK_UNROLLED(lane, PK_LANES) result[lane] = (indices[lane] < PK_LANES ? a : b)[indices[lane] % PK_LANES];
    return result;
#else
    return __builtin_shuffle(a, b, indices);
#endif
}

// Lane i of the result is lane i ^ distance.
PK_INLINE vf32 vswap_lanes(vf32 x, int distance) { return vshuffle(x, x, vlane_numbers() ^ distance); }

// Reductions across a vector, with the result in every lane.
PK_INLINE vf32 vsum_across(vf32 x) {
    PK_UNROLLED(level, __builtin_ctz(PK_LANES)) x += vswap_lanes(x, 1 << level);
    return x;
}

PK_INLINE vf32 vmax_across(vf32 x) {
    PK_UNROLLED(level, __builtin_ctz(PK_LANES)) x = vmax(x, vswap_lanes(x, 1 << level));
    return x;
}
