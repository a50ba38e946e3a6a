// The arithmetic of 8-bit GEMM, for gemm_body.h. The including file defines gemm_format and the epilogue.
// Sums are int32, `a` has the sign that vdot takes, and weights are int8 as [taps][depth / 4][columns][4].
#pragma once
#include "pykernels/contracts/gemm.h"
#include "pykernels/simd/codes.h"

PK_INLINE int gemm_step(gemm_format format) { return (void)format, 4; }
PK_INLINE int gemm_a_bytes(gemm_format format) { return (void)format, 1; }
PK_INLINE int gemm_weight_bytes(gemm_format format) { return (void)format, PK_VECTOR_BYTES; }

PK_INLINE vf32 gemm_load_a(gemm_format format, const char *p, int count) {
    int32_t word;
    if (count == 4) {
        memcpy(&word, p, sizeof word);
    } else { // The weights are zero past the end, so any byte will do there.
        const uint8_t *bytes = (const uint8_t *)p;
        word = bytes[0] | bytes[count / 2] << 8 | bytes[count - 1] << 16;
    }
    return (void)format, (vf32)vsplat_int(word);
}

PK_INLINE vf32 gemm_load_weights(gemm_format format, const char *p) { return (void)format, vload(PK_f32, p); }

PK_INLINE vf32 gemm_multiply_add(gemm_format format, vf32 a, vf32 weights, vf32 sum) {
    return (void)format, vdot_bits(sum, a, weights);
}

#ifdef vdot_lane
#define gemm_load_steps(format, p) ((vf32)vload_ints(p))
#define gemm_multiply_add_lane(format, ...) vdot_lane(__VA_ARGS__)
#endif
#ifdef vdot_2x2
#define gemm_multiply_add_2x2(format, ...) vdot_2x2(__VA_ARGS__)
#endif
