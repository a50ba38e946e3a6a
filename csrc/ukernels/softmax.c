// Softmax: whole, and a block of keys at a time for attention. A NaN that a peak loses shows in the sum.
#include "lines.h"
#include "pykernels/contracts/attention.h"

PK_INLINE vf32 shifted_exp(vf32 x, vf32 shift) { return vexp2((x - shift) * PK_LOG2_E); }

PK_INLINE vf32 power_term(const line_part *part) { return shifted_exp(load_part(part), part->first); }
PK_INLINE vf32 keep_power(const line_part *part) { return store_part(part, power_term(part)); }
PK_INLINE vf32 write_scaled_power(const line_part *part) {
    return store_part(part, power_term(part) * part->second);
}
PK_INLINE vf32 scale_kept_power(const line_part *part) {
    return store_part(part, vload_first(part->type, part->y, part->count) * part->second);
}
PK_INLINE vf32 write_difference(const line_part *part) {
    return store_part(part, load_part(part) - part->first - part->second);
}

PK_INLINE vf32 find_peaks(pk_float type, int by_rows, const pk_lines_call *batch) {
    const vf32 least = vsplat(-PK_INFINITY);
    return fold_lines(type, by_rows, larger_number, least, stream_part, batch, least, least);
}

// The peak of a line's first few elements is nearly always close enough to its true peak to keep the powers
// in range and precise. That saves a pass; a sum that is too large shows when it is not.
PK_INLINE void softmax(pk_float type, int by_rows, const pk_lines_call *batch) {
    const int keeps = type == PK_f32; // a narrower y would round the powers twice
    const vf32 zero = {0};
    pk_lines_call start = *batch;
    start.length = PK_MIN(batch->length, PK_LANES);
    vf32 shifts = find_peaks(type, by_rows, &start), sums;
    for (int is_exact = start.length == batch->length;; is_exact = 1) {
        sums = fold_lines(type, by_rows, plus, zero, keeps ? keep_power : power_term, batch, shifts, zero);
        const vi32 strays = ~(sums < 0x1p32f) & (vlane_numbers() < (int32_t)batch->count);
        if (is_exact || !vany(strays)) break;
        shifts = vselect(strays, find_peaks(type, by_rows, batch), shifts);
    }
    fold_lines(type, by_rows, plus, zero, keeps ? scale_kept_power : write_scaled_power, batch, shifts,
               1 / sums);
}

PK_INLINE vf32 lesser_power(const line_part *part) {
    return vselect(load_part(part) == part->first, vsplat(0), power_term(part));
}

// Where the peak dominates, the others are summed again without it, so that its result stays precise.
PK_INLINE void log_softmax(pk_float type, int by_rows, const pk_lines_call *batch) {
    const vf32 zero = {0}, peaks = find_peaks(type, by_rows, batch);
    vf32 others = fold_lines(type, by_rows, plus, zero, power_term, batch, peaks, zero) - 1;
    const vi32 is_small = (others < 0.125f) & (vlane_numbers() < (int32_t)batch->count);
    if (vany(is_small))
        others = vselect(is_small, fold_lines(type, by_rows, plus, zero, lesser_power, batch, peaks, zero),
                         others);
    fold_lines(type, by_rows, plus, zero, write_difference, batch, peaks, vlog1p(others));
}

PK_KERNEL(softmax, f32, vector) { for_lines(PK_f32, batch_rows(call->length), softmax, call); }
PK_KERNEL(softmax, f16, vector) { for_lines(PK_f16, batch_rows(call->length), softmax, call); }
PK_KERNEL(softmax, log_f32, vector) { for_lines(PK_f32, batch_rows(call->length), log_softmax, call); }
PK_KERNEL(softmax, log_f16, vector) { for_lines(PK_f16, batch_rows(call->length), log_softmax, call); }

PK_INLINE vf32 scale_score(const line_part *part) { return store_part(part, load_part(part) * part->first); }

// Here x is the mask.
PK_INLINE vf32 mask_score(const line_part *part) {
    const vf32 mask = load_part(part), score = vload_first(PK_f32, part->y, part->count);
    return store_part(part, vselect(mask <= part->second, mask, vfma(score, part->first, mask)));
}

PK_INLINE void attend(const pk_attention_call *call, int64_t top, int64_t count) {
    const vf32 zero = {0}, least = vsplat(-PK_INFINITY);
    vf32 rows[PK_LANES];
    line_part part = {.type = PK_f32, .first = vsplat(call->scale)};
    part.second = vsplat(call->only_adds ? __builtin_nanf("") : PK_ATTENTION_HIDES);
    if (count < PK_LANES)
        PK_UNROLLED(i, PK_LANES) rows[i] = zero;
    for (int64_t i = 0; i < count; i++) {
        const int64_t seen = PK_MAX(PK_MIN(call->visible + top + i, call->keys), 0);
        part.y = (char *)call->scores + (top + i) * call->scores_stride;
        part.x = call->mask ? (const char *)call->mask + (top + i) * call->mask_stride : part.y;
        rows[i] = call->mask ? fold_row(larger_number, least, mask_score, part, seen)
                             : fold_row(larger_number, least, scale_score, part, seen);
    }
    const vf32 earlier = vload_first(PK_f32, call->peaks + top, count);
    const vf32 peaks = vat_least(earlier, combine_rows(larger_number, rows)),
               decays = shifted_exp(earlier, peaks);
    for (int64_t i = 0; i < count; i++) {
        const int64_t seen = PK_MAX(PK_MIN(call->visible + top + i, call->keys), 0);
        part.x = part.y = (char *)call->scores + (top + i) * call->scores_stride,
        part.first = vsplat(peaks[i]);
        rows[i] = fold_row(plus, zero, keep_power, part, seen);
        for (int64_t j = seen; j < call->keys; j += PK_LANES)
            vstore_first(PK_f32, part.y + 4 * j, zero, call->keys - j);
    }
    const vf32 sums = vfma(vload_first(PK_f32, call->sums + top, count), decays, combine_rows(plus, rows));
    vstore_first(PK_f32, call->peaks + top, peaks, count);
    vstore_first(PK_f32, call->sums + top, sums, count);
    vstore_first(PK_f32, call->decays + top, decays, count);
    vstore_first(PK_f32, call->inverses + top, 1 / vat_least(vsplat(1), sums), count);
}

PK_KERNEL(attention, f32, vector) {
    const pk_attention_call held = *call;
    for (int64_t top = 0; top < held.rows; top += PK_LANES)
        attend(&held, top, PK_MIN(held.rows - top, PK_LANES));
}
