#pragma once
#include <immintrin.h>
#define PK_VECTOR_BYTES 64
#define PK_REGISTERS 32
#define PK_MASKED_ACCESS 1 // a partial load or store costs no more than a whole one
#include "types.h"

#define vfma(a, b, c) ((vf32)_mm512_fmadd_ps(a, b, c))
#define vat_least(bound, x) ((vf32)_mm512_max_ps(bound, x))
#define vat_most(bound, x) ((vf32)_mm512_min_ps(bound, x))
#define vwiden_f16(h) ((vf32)_mm512_cvtph_ps((__m256i)(h)))
#define vnarrow_f16(x) ((vhalf)_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT))

PK_INLINE vf32 masked_max(vf32 a, vf32 b) {
    return _mm512_mask_max_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b);
}
PK_INLINE vf32 masked_min(vf32 a, vf32 b) {
    return _mm512_mask_min_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b);
}
#define vmax masked_max
#define vmin masked_min

PK_INLINE uint64_t first_bits(int64_t count) { return _bzhi_u64(~0ull, (unsigned)count); }
#define vload_lanes(p, count) ((vf32)_mm512_maskz_loadu_ps((__mmask16)first_bits(count), p))
#define vstore_lanes(p, x, count) _mm512_mask_storeu_ps(p, (__mmask16)first_bits(count), x)
#define vload_halves(p, count) ((vhalf)_mm256_maskz_loadu_epi16((__mmask16)first_bits(count), p))
#define vstore_halves(p, h, count) _mm256_mask_storeu_epi16(p, (__mmask16)first_bits(count), (__m256i)(h))
#define vload_bytes(p, count) ((vi32)_mm512_maskz_loadu_epi8(first_bits(count), p))
#define vstore_bytes(p, x, count) _mm512_mask_storeu_epi8(p, first_bits(count), (__m512i)(x))
