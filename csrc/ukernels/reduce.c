#include "pykernels/contracts/reduce.h"
#include "pykernels/kernel.h"

enum { LEAF = 64 }; // sums are pairwise above this many terms, so the error grows with log(length)

// Sums `terms` vectors that lie `step` bytes apart, each of `count` elements.
#define SUM_VECTORS(type, unused)                                                                            \
    static vf32 sum_##type(const char *x, int64_t step, int64_t terms, int64_t count) {                      \
        if (terms > LEAF)                                                                                    \
            return sum_##type(x, step, terms / 2, count) +                                                   \
                   sum_##type(x + terms / 2 * step, step, terms - terms / 2, count);                         \
        vf32 sum = {0};                                                                                      \
        for (int64_t j = 0; j < terms; j++) sum += vload_first(PK_##type, x + j * step, count);              \
        return sum;                                                                                          \
    }
PK_FOR_FLOATS(SUM_VECTORS, )

PK_INLINE void sum_lines(pk_float type, const pk_lines_call *call) {
    vf32 (*sum)(const char *, int64_t, int64_t, int64_t) = type == PK_f32 ? sum_f32 : sum_f16;
    const int64_t whole = call->length / PK_LANES, width = PK_LANES * type;
    if (call->x_step == type) {
        for (int64_t i = 0; i < call->count; i++) {
            const char *x = call->x + i * call->x_stride;
            vf32 total = sum(x, width, whole, PK_LANES) +
                         vload_first(type, x + whole * width, call->length % PK_LANES);
            vstore_first(type, call->y + i * type, vsum_across(total) * call->scale, 1);
        }
        return;
    }
    for (int64_t i = 0; i < call->count; i += PK_LANES) {
        vf32 total = sum(call->x + i * type, call->x_step, call->length, call->count - i);
        vstore_first(type, call->y + i * type, total * call->scale, call->count - i);
    }
}

PK_KERNEL(reduce, sum_f32, vector) { sum_lines(PK_f32, call); }
PK_KERNEL(reduce, sum_f16, vector) { sum_lines(PK_f16, call); }
