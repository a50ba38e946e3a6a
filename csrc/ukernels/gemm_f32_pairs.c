// f32 GEMM for widths that fill only half of their last vector. Each column takes two lanes, for the even
// and the odd elements of depth, so weights are [taps][depth / 2][panel width][2]. The depth is even.
#include "pykernels/contracts/gemm.h"
#include "pykernels/kernel.h"

#if PK_LANES >= 16
enum { HALF = PK_LANES / 2 };
typedef int gemm_format;
typedef uint64_t vpairs __attribute__((vector_size(PK_VECTOR_BYTES)));

PK_INLINE int gemm_step(int format) { return (void)format, 2; }
PK_INLINE int gemm_a_bytes(int format) { return (void)format, 4; }
PK_INLINE int gemm_weight_bytes(int format) { return (void)format, PK_VECTOR_BYTES; }
PK_INLINE vf32 gemm_load_weights(int format, const char *p) { return (void)format, vload(PK_f32, p); }
PK_INLINE vf32 gemm_multiply_add(int format, vf32 a, vf32 w, vf32 sum) {
    return (void)format, vfma(a, w, sum);
}

PK_INLINE vf32 gemm_load_a(int format, const char *p, int count) {
    uint64_t pair;
    memcpy(&pair, p, sizeof pair);
    return (void)format, (void)count, (vf32)((vpairs){0} + pair);
}

PK_INLINE vf32 spread(const char *p) {
    const vi32 lanes = vlane_numbers();
    return vshuffle(vload_first(PK_f32, p, HALF), (vf32){0}, lanes / 2 + lanes % 2 * PK_LANES);
}

PK_INLINE vf32 join(vf32 sum) {
    sum += vswap_lanes(sum, 1);
    return vshuffle(sum, sum, vlane_numbers() * 2);
}

#define GEMM_WHOLE_STEPS
#define GEMM_VECTOR_COLUMNS HALF
#define gemm_load_sums(p) spread(p)
#define gemm_store_sums(p, sum) vstore_first(PK_f32, p, join(sum), HALF)

PK_INLINE void gemm_finish(int format, const pk_gemm_call *call, int64_t row, int vector, vf32 sum,
                           int64_t count) {
    const int offset = ((void)format, vector * HALF * 4);
    sum = join(sum), count = PK_MIN(count, HALF);
    if (call->residual)
        sum += vload_first(PK_f32, call->residual + row * call->residual_stride + offset, count);
    vstore_first(PK_f32, call->c + row * call->c_stride + offset,
                 vclamp(sum, vsplat(call->low), vsplat(call->high)), count);
}

#include "pykernels/gemm_body.h"

#define GEMM(height, vectors)                                                                                \
    PK_KERNEL(gemm, f32_pairs, height##x##vectors##v, rows = height, columns = vectors * PK_LANES / 2,       \
              vector_columns = PK_LANES / 2, step = 2, epilogue = 3, overhead = 2) {                         \
        gemm(0, height, vectors, call);                                                                      \
    }

GEMM(10, 1)
GEMM(6, 2)
GEMM(6, 3)
GEMM(5, 5)
#endif
