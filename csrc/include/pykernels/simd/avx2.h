#pragma once
#include <immintrin.h>
#define PK_VECTOR_BYTES 32
#define PK_REGISTERS 16
#include "types.h"

#define vfma(a, b, c) ((vf32)_mm256_fmadd_ps(a, b, c))
#define vat_least(bound, x) ((vf32)_mm256_max_ps(bound, x))
#define vat_most(bound, x) ((vf32)_mm256_min_ps(bound, x))
#define vwiden_f16(h) ((vf32)_mm256_cvtph_ps((__m128i)(h)))
#define vnarrow_f16(x) ((vhalf)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT))

PK_INLINE __m256i first_lanes(int64_t count) {
    return (__m256i)((vi32){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count);
}
#define vload_lanes(p, count) ((vf32)_mm256_maskload_ps((const float *)(p), first_lanes(count)))
#define vstore_lanes(p, x, count) _mm256_maskstore_ps((float *)(p), first_lanes(count), x)
