// GEMM on bf16 weights, [taps][depth / 2][panel width][2]. It rounds its f32 activations as it reads them,
// which costs less than a pass of their own. Sums and output are f32.
#include "pykernels/contracts/gemm.h"
#include "pykernels/contracts/narrow.h"
#include "pykernels/contracts/peak.h"
#include "pykernels/simd/bf16.h"

#ifdef vdot_bf16
#include "../gemm_finish.h"

typedef pk_float gemm_format; // of the activations and the output

PK_INLINE int gemm_step(pk_float type) { return (void)type, 2; }
PK_INLINE int gemm_a_bytes(pk_float type) { return type; }
PK_INLINE int gemm_weight_bytes(pk_float type) { return (void)type, PK_VECTOR_BYTES; }
PK_INLINE vf32 gemm_load_a(pk_float type, const char *p, int count) {
    return (void)type, vbroadcast_bf16_pair(count == 1 ? *(const uint32_t *)p : *(const uint64_t *)p);
}
PK_INLINE vf32 gemm_load_weights(pk_float type, const char *p) { return (void)type, vload(PK_f32, p); }
PK_INLINE vf32 gemm_multiply_add(pk_float type, vf32 a, vf32 w, vf32 sum) {
    return (void)type, vdot_bf16(a, w, sum);
}

#include "pykernels/gemm_body.h"

#define GEMM(height, vectors)                                                                                \
    PK_KERNEL(gemm, bf16, height##x##vectors##v, rows = height, columns = vectors * PK_LANES, step = 2,      \
              latency = 6, row_cycles = 1) {                                                                 \
        gemm(PK_f32, height, vectors, call);                                                                 \
    }

GEMM(8, 2)
GEMM(8, 3)
GEMM(4, 4)
GEMM(6, 4)
GEMM(5, 5)

#define CHAINS (PK_REGISTERS - 4)

PK_KERNEL(peak, bf16, dot, operations = 4 * CHAINS * PK_LANES) {
    static volatile uint32_t ones = 0x3f803f80, zero = 0; // hidden from the optimizer
    vf32 sums[CHAINS], factor = (vf32)((vu32){0} + ones), total = {0};
    PK_UNROLLED(i, CHAINS) sums[i] = (vf32)((vu32){0} + zero);
    for (int64_t round = 0; round < call->rounds; round++)
        PK_UNROLLED(i, CHAINS) sums[i] = vdot_bf16(factor, factor, sums[i]);
    PK_UNROLLED(i, CHAINS) total += sums[i];
    *call->sum = vsum_across(total)[0] / PK_LANES;
}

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
