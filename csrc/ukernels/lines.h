// Folds up to a vector's worth of lines at once, giving one result in each lane. Lines that are contiguous
// are folded one by one and then combined across lanes together, which is what makes short ones fast.
// A line's result never depends on which others share its batch.
#pragma once
#include "pykernels/contracts/reduce.h"
#include "pykernels/simd/math.h"

enum { BATCH_ELEMENTS = 5120 };

// One vector of a line, or one element of each line, and the values that its line was given.
typedef struct {
    pk_float type;
    const char *x;
    char *y;
    int64_t count; // of lanes in use
    vi32 j;
    vf32 first, second;
} line_part;

typedef vf32 (*line_term)(const line_part *);
typedef vf32 (*line_combiner)(vf32, vf32);

PK_INLINE vf32 load_part(const line_part *part) { return vload_first(part->type, part->x, part->count); }
PK_INLINE vf32 stream_part(const line_part *part) { // for the first pass over a line
    return __builtin_prefetch(part->x + 1536), load_part(part);
}
PK_INLINE vf32 store_part(const line_part *part, vf32 y) {
    return vstore_first(part->type, part->y, y, part->count), y;
}

PK_INLINE vf32 plus(vf32 a, vf32 b) { return a + b; }
PK_INLINE vf32 larger_number(vf32 a, vf32 b) { return vat_least(a, b); } // may lose a NaN

PK_INLINE vf32 first_lanes_of(vf32 x, int64_t count, vf32 others) {
    return vselect(vlane_numbers() < (int32_t)count, x, others);
}

// Lane i of the result combines all the lanes of rows[i].
PK_INLINE vf32 combine_rows(line_combiner combine, const vf32 *rows) {
    const vi32 even = 2 * vlane_numbers();
    vf32 parts[PK_LANES];
    PK_UNROLLED(i, PK_LANES) parts[i] = rows[i];
    PK_UNROLLED(level, __builtin_ctz(PK_LANES)) {
        PK_UNROLLED(i, PK_LANES / 2) {
            if (i < PK_LANES / 2 >> level)
                parts[i] = combine(vshuffle(parts[2 * i], parts[2 * i + 1], even),
                                   vshuffle(parts[2 * i], parts[2 * i + 1], even + 1));
        }
    }
    return parts[0];
}

// How a walk's parts lie: `k` elements along the lines is `k * step` bytes on.
typedef struct {
    int64_t x_step, y_step;
    int stride; // elements from one part to the next
} line_walk;

PK_INLINE vf32 term_at(line_term term, line_part part, line_walk walk, int64_t k) {
    part.x += k * walk.x_step, part.y += k * walk.y_step, part.j += (int32_t)k;
    return term(&part);
}

// The parts that start before `end`. Long sums have two levels, so that their error grows slowly.
PK_INLINE vf32 fold_terms(line_combiner combine, vf32 identity, line_term term, line_part part,
                          line_walk walk, int64_t end) {
    const int64_t group = 4 * walk.stride, grouped = end & -group;
    vf32 total = identity, recent = identity;
    for (int64_t k = 0; k < grouped; k += group) {
        vf32 terms[4];
        PK_UNROLLED(i, 4) terms[i] = term_at(term, part, walk, k + i * walk.stride);
        recent = combine(recent, combine(combine(terms[0], terms[1]), combine(terms[2], terms[3])));
        if (__builtin_expect(((k + group) & (32 * group - 1)) == 0, 0))
            total = combine(total, recent), recent = identity;
    }
    for (int64_t k = grouped; k < end; k += walk.stride)
        recent = combine(recent, term_at(term, part, walk, k));
    return combine(total, recent);
}

// One contiguous line, not yet combined across lanes.
PK_INLINE vf32 fold_row(line_combiner combine, vf32 identity, line_term term, line_part part,
                        int64_t length) {
    const line_walk walk = {part.type, part.type, PK_LANES};
    const int64_t whole = length & -PK_LANES;
    part.count = PK_LANES, part.j = vlane_numbers();
    vf32 total = fold_terms(combine, identity, term, part, walk, whole);
    part.count = length - whole;
    return part.count ? combine(total, first_lanes_of(term_at(term, part, walk, whole), part.count, identity))
                      : total;
}

// `batch` has at most a vector's worth of lines. Line i's terms get first[i] and second[i].
PK_INLINE vf32 fold_lines(pk_float type, int by_rows, line_combiner combine, vf32 identity, line_term term,
                          const pk_lines_call *batch, vf32 first, vf32 second) {
    line_part part = {type, batch->x, batch->y, batch->count, {0}, first, second};
    if (!by_rows)
        return fold_terms(combine, identity, term, part, (line_walk){batch->x_step, batch->y_step, 1},
                          batch->length);
    vf32 rows[PK_LANES];
    float firsts[PK_LANES], seconds[PK_LANES];
    vstore(PK_f32, firsts, first), vstore(PK_f32, seconds, second);
    if (batch->count < PK_LANES)
        PK_UNROLLED(i, PK_LANES) rows[i] = identity;
    for (int64_t i = 0; i < batch->count; i++, part.x += batch->x_stride, part.y += batch->y_stride) {
        part.first = vsplat(firsts[i]), part.second = vsplat(seconds[i]);
        rows[i] = fold_row(combine, identity, term, part, batch->length);
    }
    return combine_rows(combine, rows);
}

// The rows that stay in L1. A multiple of four where possible, for kernels that take them in groups.
PK_INLINE int64_t batch_rows(int64_t length) {
    return length <= BATCH_ELEMENTS / PK_LANES ? PK_LANES : PK_MAX(BATCH_ELEMENTS / length / 4 * 4, 1);
}

typedef void (*batch_function)(pk_float type, int by_rows, const pk_lines_call *batch);

PK_INLINE void for_batches(pk_float type, int by_rows, int64_t most, batch_function function,
                           const pk_lines_call *call) {
    pk_lines_call batch = *call;
    for (int64_t left = batch.count; left > 0; left -= most) {
        batch.count = PK_MIN(left, most);
        function(type, by_rows, &batch);
        batch.x += most * batch.x_stride, batch.y += most * batch.y_stride;
    }
}

PK_INLINE int is_by_rows(pk_float type, const pk_lines_call *call) {
    return call->x_step == type && (call->length != 1 || call->x_stride != type);
}

PK_INLINE void for_lines(pk_float type, int64_t rows, batch_function function, const pk_lines_call *call) {
    if (is_by_rows(type, call))
        for_batches(type, 1, rows, function, call);
    else
        for_batches(type, 0, PK_LANES, function, call);
}
