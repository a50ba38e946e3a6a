// f32 GEMM for few columns, where a plain tile would waste lanes or wait for its broadcasts. Each column
// takes two lanes, for the even and the odd elements of depth, so weights are [taps][depth / 2][panel
// width][2].
#include "gemm_finish.h"

#if PK_LANES >= 16
typedef pk_float gemm_format;
typedef uint64_t vpairs __attribute__((vector_size(PK_VECTOR_BYTES)));

PK_INLINE int gemm_step(pk_float type) { return (void)type, 2; }
PK_INLINE int gemm_a_bytes(pk_float type) { return type; }
PK_INLINE int gemm_weight_bytes(pk_float type) { return PK_LANES * type; }
PK_INLINE vf32 gemm_load_weights(pk_float type, const char *p) { return vload(type, p); }
PK_INLINE vf32 gemm_multiply_add(pk_float type, vf32 a, vf32 w, vf32 sum) {
    return (void)type, vfma(a, w, sum);
}

PK_INLINE vf32 gemm_load_a(pk_float type, const char *p, int count) {
    if (count == 1) return (vf32)((vpairs)vbroadcast(type, p) >> 32);
    uint64_t pair;
    memcpy(&pair, p, sizeof pair);
    return (vf32)((vpairs){0} + pair);
}

// Two vectors of sums make one of results. The initial values join here too, as they have that form.
PK_INLINE void finish_row(int vectors, const pk_gemm_call *call, int64_t row, const vf32 *sums) {
    const vi32 even = vlane_numbers() * 2;
    PK_UNROLLED(v, (vectors + 1) / 2) {
        const int is_whole = 2 * v + 1 < vectors, width = is_whole ? PK_LANES : PK_LANES / 2;
        const vf32 low = sums[2 * v], high = sums[2 * v + is_whole];
        vf32 sum = vshuffle(low, high, even) + vshuffle(low, high, even + 1);
        sum += vload_first(PK_f32, call->initial + row * call->initial_stride + v * PK_VECTOR_BYTES, width);
        if (call->partial)
            vstore_first(PK_f32, call->partial + (row * vectors + 2 * v) * PK_VECTOR_BYTES / 2, sum, width);
        else
            gemm_finish(PK_f32, call, row, v, sum, call->columns - v * PK_LANES);
    }
}

#define GEMM_STARTS_AT_ZERO
#define GEMM_FINISH_TILE(format, rows, vectors, call, first, sums)                                           \
    const pk_gemm_call held = *call;                                                                         \
    PK_UNROLLED(r, rows) finish_row(vectors, &held, first + r, sums[r])
#include "pykernels/gemm_body.h"

#define GEMM(height, vectors)                                                                                \
    PK_KERNEL(gemm, f32_pairs, height##x##vectors##v, rows = height, columns = vectors * PK_LANES / 2,       \
              vector_columns = PK_LANES / 2, step = 2, epilogue = 1, overhead = 1) {                         \
        gemm(PK_f32, height, vectors, call);                                                                 \
    }

GEMM(8, 1)
GEMM(6, 2)
GEMM(6, 3)
GEMM(4, 5)
#endif
