#pragma once
#include <smmintrin.h>
#define PK_VECTOR_BYTES 16
#define PK_REGISTERS 16
#include "types.h"

#define vat_least(bound, x) ((vf32)_mm_max_ps(bound, x))
#define vat_most(bound, x) ((vf32)_mm_min_ps(bound, x))
#define vsqrt(x) ((vf32)_mm_sqrt_ps(x))
#define vlookup(x, indices) ((vbytes)_mm_shuffle_epi8((__m128i)(x), (__m128i)(indices)))
#define vany(mask) (_mm_movemask_ps((__m128)(mask)) != 0)
#define PK_ROUNDED(x, mode) ((vf32)_mm_round_ps(x, _MM_FROUND_##mode | _MM_FROUND_NO_EXC))
