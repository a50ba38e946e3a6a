// Float reductions, and the position of the largest element.
#include "lines.h"

enum { CACHED_BYTES = 512 << 10, STREAMS = 8 };

PK_INLINE vf32 times(vf32 a, vf32 b) { return a * b; }
PK_INLINE vf32 square_term(const line_part *part) { return load_part(part) * load_part(part); }

PK_INLINE void reduce(pk_float type, line_combiner combine, float identity, line_term term,
                      const pk_lines_call *call) {
    const int64_t count = call->count, length = call->length;
    const vf32 start = vsplat(identity);
    pk_lines_call batch = *call;
    if (is_by_rows(type, call)) {
        for (int64_t i = 0; i < count; i += PK_LANES, batch.x += PK_LANES * batch.x_stride) {
            batch.count = PK_MIN(count - i, PK_LANES);
            vf32 y = fold_lines(type, 1, combine, start, term, &batch, start, start);
            vstore_first(PK_f32, batch.y + 4 * i, y * batch.scale, batch.count);
        }
        return;
    }
    // From memory, wide rows go a few at a time, so that the prefetcher can follow each.
    const int64_t most = batch.x_step <= 512 || batch.x_step * length <= CACHED_BYTES ? 64 : STREAMS;
    for (int64_t j = 0; j == 0 || j < length; j += most) {
        const vf32 scale = vsplat(j + most < length ? 1 : batch.scale);
        batch.length = PK_MIN(length - j, most), batch.x = call->x + j * batch.x_step;
        for (int64_t i = 0; i < count; i += PK_LANES, batch.x += PK_LANES * type) {
            batch.count = PK_MIN(count - i, PK_LANES);
            vf32 y = fold_lines(type, 0, combine, start, term, &batch, start, start);
            if (j) y = combine(y, vload_first(PK_f32, batch.y + 4 * i, batch.count));
            vstore_first(PK_f32, batch.y + 4 * i, y * scale, batch.count);
        }
    }
}

#define REDUCE(type, name, combine, identity, term)                                                          \
    PK_KERNEL(reduce, name##_##type, vector) { reduce(PK_##type, combine, identity, term, call); }

PK_FOR_FLOATS(REDUCE, sum, plus, 0, load_part)
PK_FOR_FLOATS(REDUCE, sum_squares, plus, 0, square_term)
PK_FOR_FLOATS(REDUCE, prod, times, 1, load_part)
PK_FOR_FLOATS(REDUCE, min, vmin, PK_INFINITY, load_part)
PK_FOR_FLOATS(REDUCE, max, vmax, -PK_INFINITY, load_part)

PK_INLINE vf32 signed_term(const line_part *part) { return vflip_sign(load_part(part), part->first); }

// Positions travel as the bits of floats. Their complements make the last one the least.
PK_INLINE vf32 least_position(vf32 a, vf32 b) { return vselect((vi32)a < (vi32)b, a, b); }
PK_INLINE vf32 position_term(const line_part *part) {
    vf32 x = load_part(part), position = (vf32)(part->j ^ (vi32)part->second);
    return vselect(x == part->first, position, vselect(x != x, position, (vf32)((vi32){0} + INT32_MAX)));
}

PK_INLINE void argmax(pk_float type, int by_rows, const pk_lines_call *batch) {
    const vf32 sign = vsplat(batch->scale), none = (vf32)((vi32){0} + INT32_MAX);
    const vi32 flip = (vi32){0} - (batch->last != 0);
    vf32 peak = fold_lines(type, by_rows, vmax, vsplat(-PK_INFINITY), signed_term, batch, sign, sign);
    vi32 found = (vi32)fold_lines(type, by_rows, least_position, none, position_term, batch,
                                  vflip_sign(peak, sign), (vf32)flip) ^
                 flip;
    for (int64_t i = 0; i < batch->count; i++) ((int64_t *)batch->y)[i] = found[i];
}

PK_KERNEL(argmax, f32, vector) { for_lines(PK_f32, argmax, call); }
PK_KERNEL(argmax, f16, vector) { for_lines(PK_f16, argmax, call); }
