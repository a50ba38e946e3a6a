// Float reductions, and the position of the largest element.
#include "lines.h"

enum { CACHED_BYTES = 512 << 10, STREAMS = 8, WINDOW = 8 * PK_LANES };

PK_INLINE vf32 times(vf32 a, vf32 b) { return a * b; }
PK_INLINE vf32 divided(vf32 x, float divisor) { return divisor == 1 ? x : x / divisor; }
PK_INLINE vf32 square_term(const line_part *part) { return stream_part(part) * load_part(part); }

PK_INLINE void reduce(pk_float type, line_combiner combine, float identity, line_term term,
                      const pk_lines_call *call) {
    const int64_t count = call->count, length = call->length;
    const vf32 start = vsplat(identity);
    pk_lines_call batch = *call;
    if (is_by_rows(type, call)) {
        for (int64_t i = 0; i < count; i += PK_LANES, batch.x += PK_LANES * batch.x_stride) {
            batch.count = PK_MIN(count - i, PK_LANES);
            vf32 y = fold_lines(type, 1, combine, start, term, &batch, start, start);
            vstore_first(PK_f32, batch.y + 4 * i, divided(y, batch.scale), batch.count);
        }
        return;
    }
    // From memory, wide rows go a few at a time, so that the prefetcher can follow each.
    const int64_t most = batch.x_step <= 512 || batch.x_step * length <= CACHED_BYTES ? 64 : STREAMS;
    for (int64_t j = 0; j == 0 || j < length; j += most) {
        const float divisor = j + most < length ? 1 : batch.scale;
        batch.length = PK_MIN(length - j, most), batch.x = call->x + j * batch.x_step;
        for (int64_t i = 0; i < count; i += PK_LANES, batch.x += PK_LANES * type) {
            batch.count = PK_MIN(count - i, PK_LANES);
            vf32 y = fold_lines(type, 0, combine, start, term, &batch, start, start);
            if (j) y = combine(y, vload_first(PK_f32, batch.y + 4 * i, batch.count));
            vstore_first(PK_f32, batch.y + 4 * i, divided(y, divisor), batch.count);
        }
    }
}

#define REDUCE(type, name, combine, identity, term)                                                          \
    PK_KERNEL(reduce, name##_##type, vector) { reduce(PK_##type, combine, identity, term, call); }

PK_FOR_FLOATS(REDUCE, sum, plus, 0, stream_part)
PK_FOR_FLOATS(REDUCE, sum_squares, plus, 0, square_term)
PK_FOR_FLOATS(REDUCE, prod, times, 1, stream_part)
PK_FOR_FLOATS(REDUCE, min, vmin, PK_INFINITY, stream_part)
PK_FOR_FLOATS(REDUCE, max, vmax, -PK_INFINITY, stream_part)

PK_INLINE vf32 signed_term(const line_part *part) { return vflip_sign(stream_part(part), part->first); }

// Positions travel as the bits of floats. Their complements make the last one the least.
#define NOWHERE ((vf32)((vi32){0} + INT32_MAX))
PK_INLINE vf32 least_position(vf32 a, vf32 b) { return vselect((vi32)a < (vi32)b, a, b); }
PK_INLINE vf32 position_of_peak(vf32 x, vf32 peak, vi32 position) {
    return vselect(x == peak, (vf32)position, vselect(x != x, (vf32)position, NOWHERE));
}
PK_INLINE vf32 position_term(const line_part *part) {
    return position_of_peak(load_part(part), part->first, part->j ^ (vi32)part->second);
}

// One pass over long rows notes the window in which each lane was largest. Only the winner is read again.
PK_INLINE vi32 search_windows(pk_float type, const pk_lines_call *batch, vf32 sign, vi32 flip) {
    const vf32 least = vsplat(-PK_INFINITY);
    const int64_t final = batch->length - WINDOW;
    vf32 largest[PK_LANES], places[PK_LANES];
    PK_UNROLLED(i, PK_LANES) largest[i] = places[i] = least;
    line_part part = {type, .first = sign, .second = (vf32)flip};
    for (int64_t i = 0; i < batch->count; i++) {
        vf32 best = least, place = (vf32)((vi32){0} + (int32_t)(batch->last ? final : 0));
        for (int64_t passed = 0; passed < batch->length; passed += WINDOW) {
            const int64_t start = batch->last ? PK_MAX(final - passed, 0) : PK_MIN(passed, final);
            part.x = batch->x + i * batch->x_stride + start * type;
            vf32 peak = fold_row(vmax, least, signed_term, part, WINDOW);
            place = vselect(peak <= best, place,
                            vselect(best != best, place, (vf32)((vi32){0} + (int32_t)start)));
            best = vmax(best, peak);
        }
        largest[i] = best, places[i] = place;
    }
    const vf32 peaks = combine_rows(vmax, largest);
    for (int64_t i = 0; i < batch->count; i++)
        places[i] = position_of_peak(largest[i], vsplat(peaks[i]), (vi32)places[i] ^ flip);
    const vi32 starts = (vi32)combine_rows(least_position, places) ^ flip;
    for (int64_t i = 0; i < batch->count; i++) {
        part.x = batch->x + i * batch->x_stride + (int64_t)starts[i] * type,
        part.first = vflip_sign(vsplat(peaks[i]), sign);
        places[i] = fold_row(least_position, NOWHERE, position_term, part, WINDOW);
    }
    return (vi32)((vu32)starts + ((vu32)combine_rows(least_position, places) ^ (vu32)flip));
}

PK_INLINE void argmax(pk_float type, int by_rows, const pk_lines_call *batch) {
    const vf32 sign = vsplat(batch->scale);
    const vi32 flip = (vi32){0} - (batch->last != 0);
    vi32 found;
    if (by_rows && batch->length > 3 * WINDOW) {
        found = search_windows(type, batch, sign, flip);
    } else {
        vf32 peaks = fold_lines(type, by_rows, vmax, vsplat(-PK_INFINITY), signed_term, batch, sign, sign);
        found = (vi32)fold_lines(type, by_rows, least_position, NOWHERE, position_term, batch,
                                 vflip_sign(peaks, sign), (vf32)flip) ^
                flip;
    }
    for (int64_t i = 0; i < batch->count; i++) ((int64_t *)batch->y)[i] = found[i];
}

PK_KERNEL(argmax, f32, vector) { for_lines(PK_f32, PK_LANES, argmax, call); }
PK_KERNEL(argmax, f16, vector) { for_lines(PK_f16, PK_LANES, argmax, call); }
