// Float GEMM: activations, weights and output share one storage type, and sums are f32.
#pragma once
#include "gemm_finish.h"

typedef pk_float gemm_format;

PK_INLINE int gemm_step(pk_float type) { return (void)type, 1; }
PK_INLINE int gemm_a_bytes(pk_float type) { return type; }
PK_INLINE int gemm_weight_bytes(pk_float type) { return PK_LANES * type; }
PK_INLINE vf32 gemm_load_a(pk_float type, const char *p, int count) {
    return (void)count, vbroadcast(type, p);
}
PK_INLINE vf32 gemm_load_weights(pk_float type, const char *p) { return vload(type, p); }
PK_INLINE vf32 gemm_multiply_add(pk_float type, vf32 a, vf32 w, vf32 sum) {
    return (void)type, vfma(a, w, sum);
}

#ifdef vfma_lane
#define gemm_load_steps vload
#define gemm_multiply_add_lane(type, ...) vfma_lane(__VA_ARGS__)
#endif

#include "pykernels/gemm_body.h"

// What a multiply-add costs where it, or the widening of its operands, is not one instruction.
#ifdef vfma
#define COST_f32
#define COST_f16
#else
#define COST_f32 instructions = 2
#define COST_f16 instructions = 16
#endif

#define GEMM(type, height, vectors)                                                                          \
    PK_KERNEL(gemm, type, height##x##vectors##v, rows = height, columns = vectors * PK_LANES, COST_##type) { \
        gemm(PK_##type, height, vectors, call);                                                              \
    }
