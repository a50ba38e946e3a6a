// GEMM on bf16 operands with f32 sums and output. Weights are [taps][depth / 2][panel width][2].
#include "pykernels/contracts/gemm.h"
#include "pykernels/contracts/narrow.h"
#include "pykernels/simd/bf16.h"

#ifdef vdot_bf16
#include "../gemm_finish.h"

typedef pk_float gemm_format; // of the output

PK_INLINE int gemm_step(pk_float type) { return (void)type, 2; }
PK_INLINE int gemm_a_bytes(pk_float type) { return (void)type, 2; }
PK_INLINE int gemm_weight_bytes(pk_float type) { return (void)type, PK_VECTOR_BYTES; }
PK_INLINE vf32 gemm_load_a(pk_float type, const char *p, int count) {
    return (void)type, count == 2 ? vbroadcast(PK_f32, p) : (vf32)((vu32){0} + *(const uint16_t *)p);
}
PK_INLINE vf32 gemm_load_weights(pk_float type, const char *p) { return (void)type, vload(PK_f32, p); }
PK_INLINE vf32 gemm_multiply_add(pk_float type, vf32 a, vf32 w, vf32 sum) {
    return (void)type, vdot_bf16(a, w, sum);
}

#include "pykernels/gemm_body.h"

#define GEMM(height, vectors)                                                                                \
    PK_KERNEL(gemm, bf16, height##x##vectors##v, rows = height, columns = vectors * PK_LANES, step = 2,      \
              latency = 6) {                                                                                 \
        gemm(PK_f32, height, vectors, call);                                                                 \
    }

GEMM(8, 2)
GEMM(8, 3)
GEMM(4, 4)
GEMM(6, 4)

PK_KERNEL(narrow, bf16, vector) {
    const pk_map_call held = *call;
    for (int64_t row = 0; row < held.rows; row++) {
        const char *x = held.x[0].data + row * held.x[0].row_stride;
        char *y = held.y.data + row * held.y.row_stride;
        for (int64_t i = 0; i < held.columns; i += PK_LANES) {
            const int64_t count = PK_MIN(held.columns - i, PK_LANES);
            vstore_halves(y + 2 * i, vnarrow_bf16(vload_lanes(x + 4 * i, count)), count);
        }
    }
}
#endif
