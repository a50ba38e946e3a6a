#include "pykernels/contracts/reduce.h"
#include "pykernels/simd/math.h"

// Lanes past the end hold -inf, which adds nothing to the maximum or to the sum.
PK_INLINE vf32 load_logits(pk_float type, const char *x, int64_t j, int64_t length) {
    vi32 live = vlane_numbers() < (int32_t)PK_MIN(length - j, PK_LANES);
    return vselect(live, vload_first(type, x + j * type, length - j), vsplat(-__builtin_inff()));
}

PK_INLINE void softmax(pk_float type, const pk_lines_call *call) {
    const int64_t length = call->length;
    for (int64_t i = 0; i < call->count; i++) {
        const char *x = call->x + i * call->x_stride;
        char *y = call->y + i * call->y_stride;
        vf32 peak = vsplat(-__builtin_inff()), sum = {0};
        for (int64_t j = 0; j < length; j += PK_LANES) peak = vmax(peak, load_logits(type, x, j, length));
        peak = vmax_across(peak);
        for (int64_t j = 0; j < length; j += PK_LANES)
            sum += vexp_nonpositive(load_logits(type, x, j, length) - peak);
        vf32 scale = 1.0f / vsum_across(sum);
        for (int64_t j = 0; j < length; j += PK_LANES)
            vstore_first(type, y + j * type, vexp_nonpositive(load_logits(type, x, j, length) - peak) * scale,
                         length - j);
    }
}

PK_KERNEL(softmax, f32, vector) { softmax(PK_f32, call); }
PK_KERNEL(softmax, f16, vector) { softmax(PK_f16, call); }
