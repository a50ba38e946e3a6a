#pragma once
#define bfloat16_t neon_bfloat16_t // kernels use that name for the raw bits
#include <arm_neon.h>
#undef bfloat16_t
#define PK_VECTOR_BYTES 16
#define PK_REGISTERS 32
#include "types.h"

#define vfma(a, b, c) ((vf32)vfmaq_f32(c, a, b))
PK_INLINE vf32 neon_max(vf32 a, vf32 b) { return vmaxq_f32(a, b); }
PK_INLINE vf32 neon_min(vf32 a, vf32 b) { return vminq_f32(a, b); }
#define vmax neon_max
#define vmin neon_min
#define vat_least vmax
#define vat_most vmin
#define vwiden_f16(h) ((vf32)vcvt_f32_f16((float16x4_t)(h)))
#define vnarrow_f16(x) ((vhalf)vcvt_f16_f32(x))
#define vsqrt(x) ((vf32)vsqrtq_f32(x))
#define vlookup(x, indices) ((vbytes)vqtbl1q_u8(x, indices))
#define vany(mask) (vmaxvq_u32((uint32x4_t)(mask)) != 0)

#define PK_ROUNDED(x, mode) ((vf32)NEON_##mode(x))
#define NEON_TO_NEAREST_INT vrndnq_f32
#define NEON_TO_NEG_INF vrndmq_f32
#define NEON_TO_ZERO vrndq_f32

// `sum` after an instruction that takes one lane of `a`. It is assembly because, when a lane has several
// uses, GCC spreads it over a register of its own first. It keeps the type of `sum`, as GCC copies a sum to
// another register where its type changes. Being volatile, these stay in the order written.
#define NEON_BY_LANE(instruction, a, lane, b, sum)                                                           \
    ({                                                                                                       \
        __auto_type total = sum;                                                                             \
        if ((lane) == 0) __asm__ volatile(instruction "[0]" : "+w"(total) : "w"(b), "w"(a));                 \
        if ((lane) == 1) __asm__ volatile(instruction "[1]" : "+w"(total) : "w"(b), "w"(a));                 \
        if ((lane) == 2) __asm__ volatile(instruction "[2]" : "+w"(total) : "w"(b), "w"(a));                 \
        if ((lane) == 3) __asm__ volatile(instruction "[3]" : "+w"(total) : "w"(b), "w"(a));                 \
        total;                                                                                               \
    })

// (a, lane, b, sum) gives a[lane] * b + sum. Only an ISA that has this as one instruction defines it.
#define vfma_lane(...) NEON_BY_LANE("fmla %0.4s, %1.4s, %2.s", __VA_ARGS__)

// In-order cores can issue these two beside a vector multiply-add, and cannot so issue a whole load.
PK_INLINE vf32 vload_low_half(const void *p) { return (vf32)vcombine_u8(vld1_u8(p), vdup_n_u8(0)); }
PK_INLINE vf32 vwith_high_half(vf32 x, uint64_t bits) {
    __asm__ volatile("ins %0.d[1], %1" : "+w"(x) : "r"(bits));
    return x;
}

PK_INLINE vf32 neon_load_lanes(const char *p, int64_t count) {
    vf32 x = {0};
    float last;
    if (count >= 4) return memcpy(&x, p, sizeof x), x;
    if (count & 2) x = vload_low_half(p);
    if (count & 1) {
        memcpy(&last, p + 4 * (count & 2), sizeof last);
        x = count & 2 ? vsetq_lane_f32(last, x, 2) : vsetq_lane_f32(last, x, 0);
    }
    return x;
}

PK_INLINE void neon_store_lanes(char *p, vf32 x, int64_t count) {
    if (count >= 4) memcpy(p, &x, sizeof x);
    if (count & 2) vst1_u8((uint8_t *)p, vget_low_u8((uint8x16_t)x)), p += 8, x = vextq_f32(x, x, 2);
    if (count & 1) memcpy(p, &(float){x[0]}, sizeof(float));
}
#define vload_lanes(p, count) neon_load_lanes((const char *)(p), count)
#define vstore_lanes(p, x, count) neon_store_lanes((char *)(p), x, count)

PK_INLINE vf32 neon_shuffle(vf32 a, vf32 b, vi32 indices) {
    const vu32 bytes = (vu32)(indices & 7) * 0x04040404 + 0x03020100;
    return (vf32)vqtbl2q_u8((uint8x16x2_t){{(uint8x16_t)a, (uint8x16_t)b}}, (uint8x16_t)bytes);
}
#define vshuffle_variable neon_shuffle
