// What a microkernel source includes: the vector layer, and the macro that declares a variant.
#pragma once
#include "step.h"

#define PK_INLINE static inline __attribute__((always_inline, unused))

// A loop over a constant count. Without the pragma, -O2 leaves arrays of vectors in memory.
#if defined(__SANITIZE_ADDRESS__) // instrumented, the unrolled loops would take many minutes to compile
#define PK_UNROLLED(i, count) for (int i = 0; i < (count); i++)
#elif defined(__clang__)
#define PK_UNROLLED(i, count) _Pragma("clang loop unroll(full)") for (int i = 0; i < (count); i++)
#else
#define PK_UNROLLED(i, count) _Pragma("GCC unroll 64") for (int i = 0; i < (count); i++)
#endif

#include "simd/vector.h"

// PK_KERNEL(family, flavor, variant, trait = value, ...) { body }
//
// Defines <family>_<flavor>_<variant>_<isa>(const pk_<family>_call *call) and enters it in the manifest
// under the contract <family>.<flavor>. Traits are integer expressions that selection can read.
#define PK_KERNEL(...) PK_KERNEL_FOR(PK_ISA, __VA_ARGS__, lanes = PK_LANES)
#define PK_KERNEL_FOR(...) PK_KERNEL_EXPANDED(__VA_ARGS__)

// clang-format off
#ifdef PK_MANIFEST
#define PK_KERNEL_EXPANDED(isa, family, flavor, variant, ...) \
    @kernel #family #flavor #variant pk_##family##_version __VA_ARGS__ @
#else
#define PK_KERNEL_EXPANDED(isa, family, flavor, variant, ...) \
    PK_EXPORT void family##_##flavor##_##variant##_##isa(const pk_##family##_call *call)
#endif
// clang-format on
