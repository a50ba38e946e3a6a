#include "pykernels/contracts/resample.h"
#include "pykernels/kernel.h"

enum { MOST_FIXED_TAPS = 3 };

// Evaluates `statement` for each vector of `length` elements, with `at` and `count` set.
#define FOR_VECTORS(length, statement)                                                                       \
    do {                                                                                                     \
        int64_t at = 0;                                                                                      \
        for (const int count = PK_LANES; at + count <= (length); at += count) statement;                     \
        const int64_t count = (length) - at;                                                                 \
        if (count) statement;                                                                                \
    } while (0)

PK_INLINE vf32 mix_corners(pk_float type, const char *const *corners, const vf32 *weights, int64_t at,
                           int64_t count) {
    vf32 sum = vload_first(type, corners[0] + at * type, count) * weights[0];
    PK_UNROLLED(i, 3) sum = vfma(vload_first(type, corners[1 + i] + at * type, count), weights[1 + i], sum);
    return sum;
}

PK_INLINE vf32 mix_taps(pk_float type, const pk_resample_call *call, int64_t row, int64_t column, int64_t at,
                        int64_t count) {
    const pk_samples *down = &call->down, *across = &call->across;
    vf32 sum = {0};
    for (int64_t i = row * down->taps; i < (row + 1) * down->taps; i++) {
        const char *line = call->x + down->indices[i] * call->x_row + at * type;
        vf32 part = {0};
        for (int64_t j = column * across->taps; j < (column + 1) * across->taps; j++)
            part = vfma(vload_first(type, line + across->indices[j] * call->x_column, count),
                        vsplat(across->weights[j]), part);
        sum = vfma(part, vsplat(down->weights[i]), sum);
    }
    return sum;
}

PK_INLINE void resample_pixels(pk_float type, const pk_resample_call *call) {
    const pk_samples *down = &call->down, *across = &call->across;
    for (int64_t row = call->row_begin; row < call->row_end; row++) {
        char *y = call->y + row * call->y_row;
        if (down->taps != 2 || across->taps != 2) {
            for (int64_t column = 0; column < call->columns; column++, y += call->y_column)
                FOR_VECTORS(
                    call->channels,
                    vstore_first(type, y + at * type, mix_taps(type, call, row, column, at, count), count));
            continue;
        }
        const char *lines[] = {call->x + down->indices[2 * row] * call->x_row,
                               call->x + down->indices[2 * row + 1] * call->x_row};
        const vf32 shares[] = {vsplat(down->weights[2 * row]), vsplat(down->weights[2 * row + 1])};
        for (int64_t column = 0; column < call->columns; column++, y += call->y_column) {
            const char *corners[4];
            vf32 weights[4];
            PK_UNROLLED(i, 4) {
                corners[i] = lines[i / 2] + across->indices[2 * column + i % 2] * call->x_column;
                weights[i] = shares[i / 2] * across->weights[2 * column + i % 2];
            }
            FOR_VECTORS(call->channels, vstore_first(type, y + at * type,
                                                     mix_corners(type, corners, weights, at, count), count));
        }
    }
}

// Constants of one variant. With `taps` zero, their number is read from the call.
typedef struct {
    pk_float type;
    int is_max, taps;
} line_shape;

PK_INLINE vf32 combine(line_shape shape, int is_first, vf32 sum, vf32 x, vf32 weight) {
    if (shape.is_max) return is_first ? x : vmax(sum, x);
    return is_first ? x * weight : vfma(x, weight, sum);
}

PK_INLINE vf32 add_step_tap(line_shape shape, const pk_resample_call *call, const char *x, int is_first,
                            vf32 sum, int64_t tap) {
    const int64_t start = call->steps.indices[tap], left = call->input_columns * call->channels - start;
    const char *low = x + start * shape.type, *high = low + PK_LANES * shape.type;
    const vi32 lanes = (vi32)vload(PK_f32, call->lanes + tap * PK_LANES);
    const vf32 picked = __builtin_expect(left >= 2 * PK_LANES, 1)
                            ? vshuffle(vload(shape.type, low), vload(shape.type, high), lanes)
                            : vshuffle(vload_first(shape.type, low, left),
                                       vload_first(shape.type, high, left - PK_LANES), lanes);
    return combine(shape, is_first, sum, picked, vload(PK_f32, call->steps.weights + tap * PK_LANES));
}

// One input row, resampled across. The last step's vector may spill past the line's end.
PK_INLINE void stretch_line(line_shape shape, const pk_resample_call *call, const char *x, float *line) {
    const int64_t taps = shape.taps ? shape.taps : call->steps.taps;
    for (int64_t done = 0, tap = 0; done < call->columns * call->channels;
         done += call->step_length, tap += taps) {
        vf32 sum = add_step_tap(shape, call, x, 1, (vf32){0}, tap);
        PK_UNROLLED(t, shape.taps - 1) sum = add_step_tap(shape, call, x, 0, sum, tap + 1 + t);
        for (int64_t t = 1; !shape.taps && t < taps; t++) sum = add_step_tap(shape, call, x, 0, sum, tap + t);
        vstore(PK_f32, line + done, sum);
    }
}

PK_INLINE vf32 mix_lines(line_shape shape, const pk_resample_call *call, float *const *lines, int64_t row,
                         int64_t at, int64_t count) {
    const float *weights = call->down.weights + row * (shape.taps ? shape.taps : call->down.taps);
    vf32 sum = combine(shape, 1, (vf32){0}, vload(PK_f32, lines[0] + at), vsplat(weights[0]));
    PK_UNROLLED(t, shape.taps - 1)
        sum = combine(shape, 0, sum, vload(PK_f32, lines[1 + t] + at), vsplat(weights[1 + t]));
    for (int64_t t = 1; !shape.taps && t < call->down.taps; t++)
        sum = combine(shape, 0, sum, vload(PK_f32, lines[t] + at), vsplat(weights[t]));
    if (!shape.is_max && call->row_counts)
        sum /= vload_first(PK_f32, call->line_counts + at, count) * call->row_counts[row];
    return vclamp(sum, vsplat(call->low), vsplat(call->high));
}

// Each input row is stretched once, and waits in a slot for all the output rows that need it.
PK_INLINE void walk_lines(line_shape shape, const pk_resample_call *call) {
    const int64_t taps = shape.taps ? shape.taps : call->down.taps;
    int64_t *held = (int64_t *)call->scratch;
    float *few_lines[MOST_FIXED_TAPS], **lines = shape.taps ? few_lines : (float **)(held + call->slots);
    for (int64_t slot = 0; slot < call->slots; slot++) held[slot] = -1;
    for (int64_t row = call->row_begin; row < call->row_end; row++) {
        for (int64_t t = 0; t < taps; t++) {
            const int64_t wanted = call->down.indices[row * taps + t], slot = wanted & (call->slots - 1);
            lines[t] = (float *)(call->scratch + call->slot_offset + slot * call->slot_bytes);
            if (held[slot] != wanted) stretch_line(shape, call, call->x + wanted * call->x_row, lines[t]);
            held[slot] = wanted;
        }
        char *y = call->y + row * call->y_row;
        FOR_VECTORS(call->columns * call->channels,
                    vstore_first(shape.type, y + at * shape.type,
                                 mix_lines(shape, call, lines, row, at, count), count));
    }
}

PK_INLINE void choose_taps(pk_float type, int is_max, const pk_resample_call *call) {
    const int64_t taps = call->down.taps == call->steps.taps ? call->down.taps : 0;
    if (taps == 2)
        walk_lines((line_shape){type, is_max, 2}, call);
    else if (taps == MOST_FIXED_TAPS)
        walk_lines((line_shape){type, is_max, MOST_FIXED_TAPS}, call);
    else
        walk_lines((line_shape){type, is_max, 0}, call);
}

PK_INLINE void resample_lines(pk_float type, const pk_resample_call *call) { choose_taps(type, 0, call); }
PK_INLINE void resample_max_lines(pk_float type, const pk_resample_call *call) { choose_taps(type, 1, call); }

#define RESAMPLE(type, name)                                                                                 \
    PK_KERNEL(resample, name##_##type, vector) {                                                             \
        const pk_resample_call held = *call;                                                                 \
        resample_##name(PK_##type, &held);                                                                   \
    }

PK_FOR_FLOATS(RESAMPLE, pixels)
PK_FOR_FLOATS(RESAMPLE, lines)
PK_FOR_FLOATS(RESAMPLE, max_lines)
