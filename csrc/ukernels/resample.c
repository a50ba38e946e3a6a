// Bodies take each count of taps as a constant where it is 2, and read it from the call where it is 0.
#include "pykernels/contracts/resample.h"
#include "pykernels/kernel.h"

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

// One input row, resampled across. The last step's vector may spill past the line's end.
PK_INLINE void stretch_line(pk_float type, int fixed_taps, const pk_resample_call *call, const char *x,
                            float *line) {
    const int64_t taps = fixed_taps ? fixed_taps : call->steps.taps,
                  length = call->input_columns * call->channels;
    for (int64_t done = 0, tap = 0; done < call->columns * call->channels; done += call->step_length) {
        vf32 sum = {0};
        for (int64_t t = 0; t < taps; t++, tap++) {
            const int64_t start = call->steps.indices[tap], left = length - start;
            const char *low = x + start * type, *high = low + PK_LANES * type;
            const vi32 lanes = (vi32)vload(PK_f32, call->lanes + tap * PK_LANES);
            const vf32 picked =
                __builtin_expect(left >= 2 * PK_LANES, 1)
                    ? vshuffle(vload(type, low), vload(type, high), lanes)
                    : vshuffle(vload_first(type, low, left), vload_first(type, high, left - PK_LANES), lanes);
            sum = vfma(picked, vload(PK_f32, call->steps.weights + tap * PK_LANES), sum);
        }
        vstore(PK_f32, line + done, sum);
    }
}

PK_INLINE float *slot_of(const pk_resample_call *call, int64_t input_row) {
    return (float *)(call->scratch + call->slot_offset + (input_row & (call->slots - 1)) * call->slot_bytes);
}

PK_INLINE vf32 mix_lines(const pk_resample_call *call, const int64_t *rows, const float *weights,
                         int64_t at) {
    vf32 sum = {0};
    for (int64_t t = 0; t < call->down.taps; t++)
        sum = vfma(vload(PK_f32, slot_of(call, rows[t]) + at), vsplat(weights[t]), sum);
    return sum;
}

// Each input row is stretched once, and waits in a slot for all the output rows that need it.
PK_INLINE void resample_lines(pk_float type, const pk_resample_call *call) {
    const int64_t taps = call->down.taps, length = call->columns * call->channels;
    int64_t *held = (int64_t *)call->scratch;
    for (int64_t slot = 0; slot < call->slots; slot++) held[slot] = -1;
    for (int64_t row = call->row_begin; row < call->row_end; row++) {
        const int64_t *rows = call->down.indices + row * taps;
        const float *weights = call->down.weights + row * taps;
        for (int64_t t = 0; t < taps; t++) {
            if (held[rows[t] & (call->slots - 1)] == rows[t]) continue;
            held[rows[t] & (call->slots - 1)] = rows[t];
            if (call->steps.taps == 2)
                stretch_line(type, 2, call, call->x + rows[t] * call->x_row, slot_of(call, rows[t]));
            else
                stretch_line(type, 0, call, call->x + rows[t] * call->x_row, slot_of(call, rows[t]));
        }
        char *y = call->y + row * call->y_row;
        if (taps == 2) {
            const float *top = slot_of(call, rows[0]), *bottom = slot_of(call, rows[1]);
            const vf32 upper = vsplat(weights[0]), lower = vsplat(weights[1]);
            FOR_VECTORS(length,
                        vstore_first(type, y + at * type,
                                     vfma(vload(PK_f32, bottom + at), lower, vload(PK_f32, top + at) * upper),
                                     count));
        } else {
            FOR_VECTORS(length, vstore_first(type, y + at * type, mix_lines(call, rows, weights, at), count));
        }
    }
}

#define RESAMPLE(type, name)                                                                                 \
    PK_KERNEL(resample, name##_##type, vector) {                                                             \
        const pk_resample_call held = *call;                                                                 \
        resample_##name(PK_##type, &held);                                                                   \
    }

PK_FOR_FLOATS(RESAMPLE, pixels)
PK_FOR_FLOATS(RESAMPLE, lines)
