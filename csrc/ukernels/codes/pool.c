// Pooling of codes, a whole vector of channels at a time. `params` is a pk_code_params.
#include "pykernels/contracts/window.h"
#include "rows.h"

// Of one output's taps along an axis, those within some range of the input.
typedef struct {
    int64_t offset, count, step; // the offset and the step are in bytes
} taps;

PK_INLINE taps taps_within(const pk_axis *axis, int64_t output, int64_t begin, int64_t end) {
    int64_t first = output * axis->stride - axis->padding, count = axis->kernel;
    for (; count && first < begin; count--) first += axis->dilation;
    while (count && first + (count - 1) * axis->dilation >= end) count--;
    return (taps){first * axis->input_stride, count, axis->dilation * axis->input_stride};
}

PK_INLINE taps live_taps(const pk_axis *axis, int64_t output) {
    return taps_within(axis, output, 0, axis->input);
}

PK_INLINE int64_t counted_taps(const pk_axis *axis, int64_t output) {
    return taps_within(axis, output, axis->counted_begin, axis->counted_end).count;
}

#define FOR_TAPS(window, x, ...)                                                                             \
    for (int64_t d = 0; d < window[0].count; d++)                                                            \
        _Pragma("GCC unroll 3") for (int64_t h = 0; h < window[1].count; h++) {                              \
            const char *tap = x + d * window[0].step + h * window[1].step;                                   \
            _Pragma("GCC unroll 3") for (int64_t w = 0; w < window[2].count; w++, tap += window[2].step)     \
                __VA_ARGS__;                                                                                 \
        }

// The channels of one output. Where few, those of the next output fill the vector's second half.
typedef struct {
    int64_t count;
    int is_pair;
    int64_t next; // from one output's tap to the other's
} piece;

PK_INLINE vi32 load_piece(const char *tap, piece part) {
    return part.is_pair ? vjoin_halves(vload_half(tap, part.count), vload_half(tap + part.next, part.count))
                        : vload_first_bytes(tap, part.count);
}

// The target has the input's scale and zero point, so that it only clamps.
PK_INLINE vi32 maximum(const pk_code_params *params, const taps window[3], const char *x, piece part) {
    const vi32 flip = vsplat_word(params->flips[0]);
    const vnarrowing target = vnarrowing_of(&params->target);
    vi32 most = target.base ^ flip;
    const vi32 high = (vi32)((vu8)most + (vu8)target.span);
    FOR_TAPS(window, x, most = vmax_bytes(most, load_piece(tap, part) ^ flip));
    return vmin_bytes(most, high) ^ flip;
}

PK_INLINE void carry(vi32 sums[4], vu16 words[2]) {
    PK_UNROLLED(i, 4) sums[i] += vzip16((vi32)words[i / 2], (vi32){0}, i % 2);
    words[0] = words[1] = (vu16){0};
}

// Sums start in 16 bits, which hold 257 codes.
PK_INLINE vi32 average(const pk_code_params *params, const taps window[3], const char *x, piece part,
                       float scale) {
    const vi32 flip = vsplat_word(params->flips[0]);
    const int64_t live = window[0].count * window[1].count * window[2].count;
    vi32 sums[4];
    vu16 words[2] = {{0}};
    uint8_t pending = 0;
    PK_UNROLLED(i, 4) sums[i] = vsplat_int((int32_t)(-live * params->terms[0]));
    FOR_TAPS(window, x, {
        const vi32 codes = load_piece(tap, part) ^ flip;
        PK_UNROLLED(i, 2) words[i] += (vu16)vzip8(codes, (vi32){0}, i);
        if (__builtin_expect(!++pending, 0)) carry(sums, words);
    });
    carry(sums, words);
    PK_UNROLLED(i, 4) sums[i] = vrescale(sums[i], vsplat(scale));
    return vnarrow(sums, 4, vnarrowing_of(&params->target));
}

// A nonzero `side` is the window's size wherever the edges do not cut it.
PK_INLINE void pool(int is_average, int side, const pk_window_call *call) {
    const pk_window_call held = *call;
    const pk_code_params params = *(const pk_code_params *)held.params;
    const taps depth = live_taps(&held.depth, held.slice);
    for (int64_t row = held.row_begin; row < held.row_end; row++) {
        const taps height = live_taps(&held.height, row);
        const int64_t lines = counted_taps(&held.depth, held.slice) * counted_taps(&held.height, row);
        char *y = held.y + held.slice * held.depth.output_stride + row * held.height.output_stride;
        for (int64_t pixel = 0; pixel < held.width.output; pixel++, y += held.width.output_stride) {
            const taps width = live_taps(&held.width, pixel);
            const char *x = held.x + depth.offset + height.offset + width.offset;
#define POOLED(window, x, ...)                                                                               \
    (is_average ? average(&params, window, x, (piece){__VA_ARGS__}, scale)                                   \
                : maximum(&params, window, x, (piece){__VA_ARGS__}))
#define POOL_PIXEL(window)                                                                                   \
    FOR_PIECES(held.channels, PK_VECTOR_BYTES,                                                               \
               vstore_first_bytes(y + column, POOLED(window, x + column, .count = count), count))
            if (!side || height.count != side || width.count != side) {
                const taps window[3] = {depth, height, width};
                const float scale = params.scale / (float)PK_MAX(lines * counted_taps(&held.width, pixel), 1);
                POOL_PIXEL(window);
                continue;
            }
            const taps whole[3] = {{0, 1, 0}, {0, side, height.step}, {0, side, width.step}};
            const float scale = params.scale / (float)(side * side);
            if (held.channels <= PK_VECTOR_BYTES / 2 && pixel + 1 < held.width.output &&
                live_taps(&held.width, pixel + 1).count == side) {
                const vi32 pair =
                    POOLED(whole, x, held.channels, 1, held.width.stride * held.width.input_stride);
                vstore_half(y, vhalf_of(pair, 0), held.channels);
                pixel++, y += held.width.output_stride;
                vstore_half(y, vhalf_of(pair, 1), held.channels);
            } else {
                POOL_PIXEL(whole);
            }
        }
    }
}

#define POOL(mode, is_average)                                                                               \
    PK_KERNEL(pool, mode##_codes, any) { pool(is_average, 0, call); }                                        \
    PK_KERNEL(pool, mode##_codes, 2x2, kernel_height = 2, kernel_width = 2, volumetric = 0) {                \
        pool(is_average, 2, call);                                                                           \
    }                                                                                                        \
    PK_KERNEL(pool, mode##_codes, 3x3, kernel_height = 3, kernel_width = 3, volumetric = 0) {                \
        pool(is_average, 3, call);                                                                           \
    }

POOL(max, 0)
POOL(average, 1)
