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

// Attention takes a row in groups of vectors. Its last group may have fewer, and end in a partial one.
enum { GROUP_VECTORS = 4, GROUP_KEYS = GROUP_VECTORS * PK_LANES };

typedef struct {
    float *scores;
    const float *mask;
    vf32 scale, hides, peak;
} score_row;

// Works on `vectors` from `key` on, the last with `lanes` in use, and combines their results.
typedef vf32 (*group_term)(const score_row *row, int64_t key, int vectors, int64_t lanes);

PK_INLINE void load_group(const float *p, vf32 *x, int vectors, int64_t lanes) {
    PK_UNROLLED(v, vectors - 1) x[v] = vload(PK_f32, p + v * PK_LANES);
    x[vectors - 1] = vload_first(PK_f32, p + (vectors - 1) * PK_LANES, lanes);
}

// Returns the combination of what it has stored.
PK_INLINE vf32 store_group(line_combiner combine, vf32 identity, float *p, vf32 *x, int vectors,
                           int64_t lanes) {
    PK_UNROLLED(v, vectors - 1) vstore(PK_f32, p + v * PK_LANES, x[v]);
    vstore_first(PK_f32, p + (vectors - 1) * PK_LANES, x[vectors - 1], lanes);
    x[vectors - 1] = first_lanes_of(x[vectors - 1], lanes, identity);
    PK_UNROLLED(v, vectors / 2) x[v] = combine(x[v], x[vectors - 1 - v]);
    return vectors > 2 ? combine(x[0], x[1]) : x[0];
}

PK_INLINE vf32 scale_scores(const score_row *row, int64_t key, int vectors, int64_t lanes) {
    vf32 x[GROUP_VECTORS];
    load_group(row->scores + key, x, vectors, lanes);
    PK_UNROLLED(v, vectors) x[v] *= row->scale;
    return store_group(larger_number, vsplat(-PK_INFINITY), row->scores + key, x, vectors, lanes);
}

PK_INLINE vf32 mask_scores(const score_row *row, int64_t key, int vectors, int64_t lanes) {
    vf32 x[GROUP_VECTORS], mask[GROUP_VECTORS];
    load_group(row->scores + key, x, vectors, lanes);
    load_group(row->mask + key, mask, vectors, lanes);
    PK_UNROLLED(v, vectors) x[v] = vselect(mask[v] <= row->hides, mask[v], vfma(x[v], row->scale, mask[v]));
    return store_group(larger_number, vsplat(-PK_INFINITY), row->scores + key, x, vectors, lanes);
}

PK_INLINE vf32 keep_powers(const score_row *row, int64_t key, int vectors, int64_t lanes) {
    vf32 x[GROUP_VECTORS];
    load_group(row->scores + key, x, vectors, lanes);
    PK_UNROLLED(v, vectors) x[v] = shifted_exp(x[v], row->peak);
    return store_group(plus, vsplat(0), row->scores + key, x, vectors, lanes);
}

PK_INLINE vf32 fold_groups(line_combiner combine, vf32 identity, group_term term, const score_row *row,
                           int64_t keys) {
    vf32 total = identity;
    int64_t key = 0;
    for (; key + GROUP_KEYS <= keys; key += GROUP_KEYS)
        total = combine(total, term(row, key, GROUP_VECTORS, PK_LANES));
    PK_UNROLLED(whole, GROUP_VECTORS) {
        const int64_t lanes = keys - key - whole * PK_LANES;
        if (lanes > 0 && lanes <= PK_LANES) total = combine(total, term(row, key, whole + 1, lanes));
    }
    return total;
}

PK_INLINE score_row row_at(const pk_attention_call *call, int64_t row, float peak) {
    return (score_row){
        .scores = (float *)((char *)call->scores + row * call->scores_stride),
        .mask = call->mask ? (const float *)((const char *)call->mask + row * call->mask_stride) : 0,
        .scale = vsplat(call->scale),
        .hides = vsplat(call->only_adds ? PK_NAN : PK_ATTENTION_HIDES),
        .peak = vsplat(peak),
    };
}

PK_INLINE int64_t keys_seen(const pk_attention_call *call, int64_t row) {
    return PK_MAX(PK_MIN(call->visible + row, call->keys), 0);
}

// Lane i of the result folds row `top` + i. Rows that are all the same single group get a loop without
// branches, as they are too short to hide any.
PK_INLINE vf32 fold_scores(line_combiner combine, vf32 identity, group_term term,
                           const pk_attention_call *call, int64_t top, int64_t count, vf32 peaks) {
    vf32 totals[PK_LANES];
    if (count < PK_LANES)
        PK_UNROLLED(i, PK_LANES) totals[i] = identity;
    if (call->keys > 0 && call->keys <= GROUP_KEYS && call->visible + top >= call->keys) {
        PK_UNROLLED(whole, GROUP_VECTORS) {
            const int64_t lanes = call->keys - whole * PK_LANES;
            if (lanes <= 0 || lanes > PK_LANES) continue;
            for (int64_t i = 0; i < count; i++) {
                const score_row row = row_at(call, top + i, peaks[i]);
                totals[i] = term(&row, 0, whole + 1, lanes);
            }
        }
    } else {
        for (int64_t i = 0; i < count; i++) {
            const score_row row = row_at(call, top + i, peaks[i]);
            totals[i] = fold_groups(combine, identity, term, &row, keys_seen(call, top + i));
        }
    }
    return combine_rows(combine, totals);
}

PK_INLINE void attend(const pk_attention_call *call, int64_t top, int64_t count) {
    const vf32 zero = {0}, least = vsplat(-PK_INFINITY);
    const vf32 found = call->mask ? fold_scores(larger_number, least, mask_scores, call, top, count, zero)
                                  : fold_scores(larger_number, least, scale_scores, call, top, count, zero);
    const vf32 earlier = vload_first(PK_f32, call->peaks + top, count);
    const vf32 peaks = vat_least(earlier, found), decays = shifted_exp(earlier, peaks);
    const vf32 added = fold_scores(plus, zero, keep_powers, call, top, count, peaks);
    for (int64_t row = top; row < top + count && call->visible + row < call->keys; row++)
        for (int64_t key = keys_seen(call, row); key < call->keys; key += PK_LANES)
            vstore_first(PK_f32, row_at(call, row, 0).scores + key, zero, call->keys - key);
    const vf32 sums = vfma(vload_first(PK_f32, call->sums + top, count), decays, added);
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
