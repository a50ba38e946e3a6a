// Quantizes rows of floats by their own range.
#include "pykernels/contracts/dynamic.h"
#include "pykernels/simd/bounds.h"
#include "pykernels/simd/float_parts.h"
#include "pykernels/simd/packing.h"
#include <float.h>

enum { CHAINS = 4, BATCH_ROWS = 4 };

// Runs a block on `count` elements from `i`: whole vectors, and then any that are left.
#define FOR_VECTORS(length, ...)                                                                             \
    do {                                                                                                     \
        int64_t i = 0, count = PK_LANES;                                                                     \
        for (; i + PK_LANES <= (length); i += PK_LANES) __VA_ARGS__                                          \
        if ((count = (length) - i) > 0) __VA_ARGS__                                                          \
    } while (0)

PK_INLINE vbounds widen_bounds(vbounds bounds, const char *x, int64_t length) {
    vbounds chains[CHAINS];
    PK_UNROLLED(c, CHAINS) chains[c] = bounds;
    int64_t i = 0;
    for (; i + CHAINS * PK_LANES <= length; i += CHAINS * PK_LANES)
        PK_UNROLLED(c, CHAINS) chains[c] = vbounds_with(chains[c], vload(PK_f32, x + 4 * (i + c * PK_LANES)));
    for (; i < length; i += PK_LANES)
        bounds = vbounds_with(bounds, vload_first(PK_f32, x + 4 * i, length - i));
    PK_UNROLLED(c, CHAINS) bounds = vbounds_merge(bounds, chains[c]);
    return bounds;
}

PK_INLINE int32_t total_of(vi32 x) {
    PK_UNROLLED(level, __builtin_ctz(PK_LANES)) x = vadd_wrapping(x, (vi32)vswap_lanes((vf32)x, 1 << level));
    return x[0];
}

PK_KERNEL(encode, bounds, vector) {
    vbounds bounds = vbounds_of_zero();
    if (call->length < CHAINS * PK_LANES) { // the chains would cost more than the rows
        FOR_VECTORS(call->length, {
            for (int64_t row = 0; row < call->rows; row++)
                bounds =
                    vbounds_with(bounds, vload_first(PK_f32, call->x + row * call->x_stride + 4 * i, count));
        });
    } else {
        for (int64_t row = 0; row < call->rows; row++)
            bounds = widen_bounds(bounds, call->x + row * call->x_stride, call->length);
    }
    bounds = vbounds_across(bounds);
    memcpy(call->y, (float[]){bounds.least[0], bounds.greatest[0]}, 2 * sizeof(float));
}

// With a zero point for unsigned codes.
PK_INLINE pk_code_range range_of(const char *x, int64_t length) {
    const vbounds bounds = vbounds_across(widen_bounds(vbounds_of_zero(), x, length));
    const float least = bounds.least[0], greatest = bounds.greatest[0], span = greatest - least;
    if (!(least >= -FLT_MAX && greatest <= FLT_MAX)) return (pk_code_range){.scale = __builtin_nanf("")};
    if (span == 0) return (pk_code_range){.scale = 1};
    const float scale = span <= FLT_MAX ? PK_MAX(span / 255, 0x1p-149f) : greatest / 255 - least / 255;
    const int32_t zero_point = vround_to_int(vsplat(-least / scale))[0];
    return (pk_code_range){.scale = scale,
                           .zero_point = PK_MIN(zero_point, 255)}; // a subnormal scale is coarse
}

// Writes codes by their definition, from a range for unsigned ones. Returns sums of their steps from zero.
PK_INLINE vi32 encode_by_division(const char *x, char *y, int64_t length, pk_code_range range,
                                  int least_code) {
    const float least = (float)-range.zero_point, most = (float)(255 - range.zero_point);
    vi32 sum = {0};
    FOR_VECTORS(length, {
        const vf32 quotients = vload_first(PK_f32, x + 4 * i, count) / range.scale;
        const vi32 steps = vround_to_int(vclamp(quotients, vsplat(least), vsplat(most)));
        vstore_codes(y + i, steps + (range.zero_point + least_code), count);
        sum = vadd_wrapping(sum, steps);
    });
    return sum;
}

// The same for whole vectors of codes. Each quotient lies between the products with a reciprocal that is a
// little too small and one that is a little too large. Where both round to one code, so does the quotient.
PK_INLINE vi32 encode_by_reciprocal(const char *x, char *y, int64_t length, pk_code_range range,
                                    int least_code) {
    const float reciprocal = 1 / range.scale;
    const vf32 under = vsplat(reciprocal * (1 - 0x1p-21f)), over = vsplat(reciprocal * (1 + 0x1p-21f));
    const vf32 rounder = vsplat(PK_ROUNDER + (float)range.zero_point);
    const vi32 signs = vsplat_int(least_code ? (int32_t)0x80808080 : 0);
    vi32 sum = {0};
    for (int64_t i = 0; i < length; i += PK_VECTOR_BYTES) {
        vi32 codes[4], doubts = {0};
        PK_UNROLLED(v, 4) {
            const vf32 values = vload(PK_f32, x + 4 * (i + v * PK_LANES));
            const vi32 low = (vi32)vfma(values, under, rounder), high = (vi32)vfma(values, over, rounder);
            codes[v] = low & 255;
            doubts |= high ^ (codes[v] | (vi32)vsplat(PK_ROUNDER)); // also where the code needs clamping
        }
        if (__builtin_expect(vany(doubts != 0), 0)) {
            sum =
                vadd_wrapping(sum, encode_by_division(x + 4 * i, y + i, PK_VECTOR_BYTES, range, least_code));
            continue;
        }
        vstore_first_bytes(y + i, vto_memory_order(vpack_bytes(codes)) ^ signs, PK_VECTOR_BYTES);
        sum = vadd_wrapping(sum, codes[0] + codes[1] + codes[2] + codes[3] - 4 * range.zero_point);
    }
    return sum;
}

PK_INLINE pk_code_range encode_row(const char *x, char *y, int64_t length, pk_code_range range,
                                   int least_code) {
    if (range.scale != range.scale) {
        memset(y, range.zero_point = least_code, (size_t)length);
        return range;
    }
    const int has_normal_reciprocal = range.scale > 0x1p-120f && range.scale < 0x1p120f;
    const int64_t whole = has_normal_reciprocal ? length & -PK_VECTOR_BYTES : 0;
    const vi32 sum = encode_by_reciprocal(x, y, whole, range, least_code);
    const vi32 rest = encode_by_division(x + 4 * whole, y + whole, length - whole, range, least_code);
    range.sum = total_of(vadd_wrapping(sum, rest));
    range.zero_point += least_code;
    return range;
}

PK_KERNEL(encode, rows, vector) {
    const pk_encode_call held = *call;
    const pk_code_range shared = range_of(held.bounds, held.bounds ? held.bound_count : 0);
    // A range ends in a long chain of divisions, which the next few rows' ranges can run beside.
    for (int64_t first = 0; first < held.rows; first += BATCH_ROWS) {
        const int64_t end = PK_MIN(first + BATCH_ROWS, held.rows);
        for (int64_t row = first; row < end && !held.bounds; row++)
            held.ranges[row] = range_of(held.x + row * held.x_stride, held.length);
        for (int64_t row = first; row < end; row++)
            held.ranges[row] =
                encode_row(held.x + row * held.x_stride, held.y + row * held.y_stride, held.length,
                           held.bounds ? shared : held.ranges[row], (int)held.least_code);
    }
}

// Lane i of the result is the sum of the lanes of x[i], or else the greatest. It overwrites x.
PK_INLINE vi32 reduce_each(int is_sum, vi32 x[PK_LANES]) {
    PK_UNROLLED(level, __builtin_ctz(PK_LANES)) {
        PK_UNROLLED(i, PK_LANES / 2 >> level) {
            const vf32 a = (vf32)x[2 * i], b = (vf32)x[2 * i + 1];
            const vf32 even = vshuffle(a, b, 2 * vlane_numbers()),
                       odd = vshuffle(a, b, 2 * vlane_numbers() + 1);
            x[i] = is_sum ? vadd_wrapping((vi32)even, (vi32)odd) : (vi32)vgreater_signed(even, odd);
        }
    }
    return x[0];
}

PK_INLINE vi32 magnitudes(const char *x, int64_t length) {
    vi32 peak = {0};
    FOR_VECTORS(length, {
        peak = (vi32)vgreater_signed((vf32)peak,
                                     (vf32)((vi32)vload_first(PK_f32, x + 4 * i, count) & INT32_MAX));
    });
    return peak;
}

// The least power of two that brings each peak below 127. It is infinite if the peak is not finite.
PK_INLINE vf32 scales_for(vf32 peaks) {
    return vat_least(vsplat(FLT_MIN), (vf32)((vi32)(peaks * (2.0f / 127)) & 0x7f800000));
}

PK_INLINE vf32 next_scale(vf32 scale) { return vat_least(vsplat(FLT_MIN), scale * 0x1p-7f); }
PK_INLINE vf32 reciprocal_of_power(vf32 x) { return (vf32)(0x7f000000 - (vi32)x); }

// Writes the codes of one term of a block, and returns their sums.
PK_INLINE vi32 encode_term(const char *x, int64_t length, char *y, float first_scale, int term) {
    vi32 sum = {0};
    FOR_VECTORS(length, {
        vf32 rest = vload_first(PK_f32, x + 4 * i, count), scale = vsplat(first_scale);
        vi32 codes = vround_to_int(rest * reciprocal_of_power(scale));
        for (int earlier = 0; earlier < term; earlier++) {
            rest -= vto_float(codes) * scale, scale = next_scale(scale);
            codes = vround_to_int(rest * reciprocal_of_power(scale));
        }
        vstore_codes(y + i, codes, count);
        sum = vadd_wrapping(sum, codes);
    });
    return sum;
}

// Takes a block for each lane, or as many as `length` holds, so that they share the work across lanes.
PK_INLINE void encode_blocks(const pk_encode_call *call, const char *x, int64_t length, char *y, int terms) {
    const int64_t block = call->block, room = call->block_room, term_bytes = room + 8;
    const int64_t blocks = length >= PK_LANES * block ? PK_LANES : PK_CEIL_DIV(length, block);
    vi32 lanes[PK_LANES];
    for (int64_t b = 0; b < PK_LANES; b++)
        lanes[b] = magnitudes(x + 4 * b * block, PK_MIN(block, length - b * block));
    const vf32 first_scales = scales_for((vf32)reduce_each(0, lanes));
    vf32 scales = first_scales;
    for (int term = 0; term < terms; term++, y += term_bytes, scales = next_scale(scales)) {
        for (int64_t b = 0; b < blocks; b++) {
            char *codes = y + b * terms * term_bytes + 4;
            const int64_t count = PK_MIN(block, length - b * block);
            lanes[b] = encode_term(x + 4 * b * block, count, codes, first_scales[b], term);
            for (int64_t i = count; i < room; i += PK_LANES) vstore_codes(codes + i, (vi32){0}, room - i);
        }
        vf32 anchors = scales * 0x1.8p23f;
        anchors += anchors - anchors; // infinity becomes NaN
        const vu32 starts = (vu32)anchors - ((vu32)reduce_each(1, lanes) << (call->weight_bits - 1));
        for (int64_t b = 0; b < blocks; b++) {
            *(uint32_t *)(y + b * terms * term_bytes) = starts[b];
            *(float *)(y + b * terms * term_bytes + 4 + room) = anchors[b];
        }
    }
}

PK_KERNEL(encode, blocks, vector) {
    const pk_encode_call held = *call;
    for (int64_t row = 0; row < held.rows; row++) {
        const char *x = held.x + row * held.x_stride;
        char *y = held.y + row * held.y_stride;
        for (int64_t done = 0; done < held.length; done += PK_LANES * held.block) {
            if (held.terms == 1)
                encode_blocks(&held, x + 4 * done, held.length - done, y, 1);
            else
                encode_blocks(&held, x + 4 * done, held.length - done, y, (int)held.terms);
            y += PK_LANES * held.terms * (held.block_room + 8);
        }
    }
}
