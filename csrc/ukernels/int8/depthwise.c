// 8-bit depthwise convolution. Four taps of a channel share a lane, so that one dot product does them all.
// The kernels work on two vectors of channels at a time.
#include "pykernels/contracts/window.h"
#include "pykernels/requantize.h"

enum { CHANNELS = 2 * PK_LANES, MAX_KERNEL = 5, MAX_GROUPS = 2 };
enum { BIASES, SCALES, LAYER_COUNT, LAYERS };

// Two neighbouring blocks of packed weights.
typedef struct {
    const vi32 *halves[2];
    int layers;
} block_pair;

PK_INLINE block_pair blocks_at(const pk_window_call *call, int64_t channel) {
    const int64_t bytes = ((const pk_depthwise_int8_params *)call->params)->block_bytes;
    const char *first = call->weights + channel / PK_LANES * bytes;
    const vi32 *a = (const vi32 *)first, *b = (const vi32 *)(first + bytes);
    return (block_pair){{a, b}, PK_MAX(a[LAYER_COUNT][0], b[LAYER_COUNT][0])};
}

PK_INLINE int is_inside(int64_t position, int64_t size) { return (uint64_t)position < (uint64_t)size; }

PK_INLINE int64_t tap_position(const pk_axis *axis, int64_t output, int64_t tap) {
    return output * axis->stride + tap * axis->dilation - axis->padding;
}

// The constants of one variant. A plain one has whole vectors, no flip, and one layer of weights.
typedef struct {
    int kernel, stride, rows, is_plain;
} shape;

PK_INLINE int input_rows(shape s) { return s.kernel + s.rows - 1; }
PK_INLINE int groups(shape s) { return PK_CEIL_DIV(input_rows(s), 4); }

// The input rows under one or two output rows. One that lies outside is a pixel of padding, with no step.
typedef struct {
    const char *rows[4 * MAX_GROUPS];
    int64_t steps[4 * MAX_GROUPS];
    int64_t column, column_step, width;
    vi32 flip, padding;
} cursor;

typedef vi32 column_of_taps[MAX_GROUPS][2];

PK_INLINE void read_column(shape s, cursor *at, int64_t count, column_of_taps taps) {
    if (__builtin_expect(is_inside(at->column, at->width), 1)) {
        PK_UNROLLED(g, groups(s)) {
            vhalf rows[4] = {{0}};
            const int live = PK_MIN(input_rows(s) - 4 * g, 4);
            PK_UNROLLED(i, live) {
                rows[i] = vload_half(at->rows[4 * g + i], count);
                at->rows[4 * g + i] += at->steps[4 * g + i];
            }
            vinterleave4(rows, taps[g]);
            if (!s.is_plain)
                PK_UNROLLED(h, 2) taps[g][h] ^= at->flip;
        }
    } else {
        PK_UNROLLED(g, groups(s)) taps[g][0] = taps[g][1] = at->padding;
    }
    at->column += at->column_step;
}

// Slides the window along a row, interleaving each input column once. `below` may be absent.
PK_INLINE void slide(shape s, cursor at, block_pair blocks, int64_t count, vnarrowing target, char *y,
                     int64_t below, int64_t y_step, int64_t outputs) {
    const int per_row = s.kernel * groups(s), per_layer = s.rows * per_row;
    const int is_held = 2 * per_layer + 20 <= PK_REGISTERS;
    vi32 held[2][2 * MAX_KERNEL * MAX_GROUPS];
    if (is_held)
        PK_UNROLLED(h, 2)
            PK_UNROLLED(i, per_layer) held[h][i] = blocks.halves[h][LAYERS + i];
    column_of_taps window[MAX_KERNEL];
    PK_UNROLLED(t, s.kernel - s.stride) read_column(s, &at, count, window[s.stride + t]);
    for (; outputs > 0; outputs--, y += y_step) {
        PK_UNROLLED(t, s.kernel) {
            if (t + s.stride >= s.kernel)
                read_column(s, &at, count, window[t]);
            else
                PK_UNROLLED(i, 2 * groups(s)) window[t][i / 2][i % 2] = window[t + s.stride][i / 2][i % 2];
        }
        vi32 sums[4];
        PK_UNROLLED(j, 2 * s.rows) {
            const int h = j % 2, first = j / 2 * per_row;
            sums[j] = blocks.halves[h][BIASES];
            PK_UNROLLED(i, per_row) {
                const vi32 weights = is_held ? held[h][first + i] : blocks.halves[h][LAYERS + first + i];
                sums[j] = vdot(sums[j], window[i / groups(s)][i % groups(s)][h], weights);
            }
        }
        for (int layer = 1; !s.is_plain && layer < blocks.layers; layer++) {
            PK_UNROLLED(j, 2 * s.rows) {
                const vi32 *weights = blocks.halves[j % 2] + LAYERS + layer * per_layer + j / 2 * per_row;
                PK_UNROLLED(i, per_row)
                    sums[j] = vdot(sums[j], window[i / groups(s)][i % groups(s)][j % 2], weights[i]);
            }
        }
        PK_UNROLLED(j, 2 * s.rows) sums[j] = vrescale(sums[j], (vf32)blocks.halves[j % 2][SCALES]);
        const vi32 codes = vto_memory_order(vnarrow(sums, 2 * s.rows, target));
        // With no row below, this lands on the upper row, and the next store covers it.
        if (s.rows == 2) vstore_half(y + below, vhalf_of(codes, 1), count);
        vstore_half(y, vhalf_of(codes, 0), count);
    }
}

// One output row and, if `is_pair`, the one a dilation below it: every `dilation`-th pixel from `phase`.
PK_INLINE void fixed_rows(shape s, const pk_window_call *call, int64_t row, int is_pair, int64_t phase) {
    const pk_depthwise_int8_params *params = call->params;
    const pk_axis *height = &call->height, *width = &call->width;
    const int64_t dilation = s.stride == 1 ? width->dilation : 1;
    const vi32 padding = vsplat_word(params->padding), flip = vsplat_word(params->flip);
    cursor at = {.column = tap_position(width, phase, 0),
                 .column_step = dilation,
                 .width = width->input,
                 .flip = flip,
                 .padding = padding ^ flip};
    int64_t first_inside = at.column, outputs = width->output;
    while (first_inside < 0) first_inside += dilation;
    if (dilation > 1) outputs = PK_CEIL_DIV(outputs - phase, dilation);
    int64_t channel_steps[4 * MAX_GROUPS];
    PK_UNROLLED(i, input_rows(s)) {
        const int64_t line = tap_position(height, row, i);
        const int is_live = is_inside(line, height->input) && (i < s.kernel || is_pair);
        at.rows[i] = is_live ? call->x + line * height->input_stride + first_inside * width->input_stride
                             : (const char *)&padding;
        at.steps[i] = is_live ? dilation * width->input_stride : 0;
        channel_steps[i] = is_live ? CHANNELS : 0;
    }
    const vnarrowing target = vnarrowing_of(&params->target);
    char *y = call->y + row * height->output_stride + phase * width->output_stride;
    const int64_t below = is_pair ? height->dilation * height->output_stride : 0;
    const int64_t y_step = dilation * width->output_stride;
    for (int64_t channel = 0; channel < call->channels; channel += CHANNELS) {
        const block_pair blocks = blocks_at(call, channel);
        const int64_t count = PK_MIN(call->channels - channel, CHANNELS);
        if (s.kernel == 3 && count == CHANNELS && blocks.layers == 1 && !params->flip[0])
            slide((shape){s.kernel, s.stride, s.rows, 1}, at, blocks, CHANNELS, target, y + channel, below,
                  y_step, outputs);
        else
            slide(s, at, blocks, count, target, y + channel, below, y_step, outputs);
        PK_UNROLLED(i, input_rows(s)) at.rows[i] += channel_steps[i];
    }
}

// With stride 1, a dilated window is an ordinary one on each of the interleaved sub-images.
PK_INLINE void fixed(shape s, const pk_window_call *call) {
    const int64_t gap = s.rows == 2 ? call->height.dilation : 1;
    const int64_t phases = s.stride == 1 ? PK_MIN(call->width.dilation, call->width.output) : 1;
    for (int64_t top = call->row_begin; top < call->row_end; top += s.rows * gap)
        for (int64_t row = top; row < PK_MIN(top + gap, call->row_end); row++)
            for (int64_t phase = 0; phase < phases; phase++)
                fixed_rows(s, call, row, s.rows == 2 && row + gap < call->row_end, phase);
}

#define GEOMETRY(size, stride)                                                                               \
    kernel_height = size, kernel_width = size, stride_height = stride, stride_width = stride,                \
    volumetric = 0, DOT_TRAITS

PK_KERNEL(depthwise, int8, 3x3, GEOMETRY(3, 1), rows = 2) { fixed((shape){3, 1, 2, 0}, call); }
PK_KERNEL(depthwise, int8, 5x5, GEOMETRY(5, 1), rows = 2) { fixed((shape){5, 1, 2, 0}, call); }
PK_KERNEL(depthwise, int8, 3x3s2, GEOMETRY(3, 2), dilated = 0) { fixed((shape){3, 2, 1, 0}, call); }
PK_KERNEL(depthwise, int8, 5x5s2, GEOMETRY(5, 2), dilated = 0) { fixed((shape){5, 2, 1, 0}, call); }

enum { PIXELS = PK_REGISTERS / 8 };

// Any window, for `pixels` neighbouring outputs whose taps are either all inside the row or all outside.
PK_INLINE void any_pixels(const pk_window_call *call, int pixels, int64_t row, int64_t column,
                          int64_t channel) {
    const pk_depthwise_int8_params *params = call->params;
    const pk_axis *depth = &call->depth, *height = &call->height, *width = &call->width;
    const vi32 padding = vsplat_word(params->padding), flip = vsplat_word(params->flip);
    const block_pair blocks = blocks_at(call, channel);
    const int64_t count = PK_MIN(call->channels - channel, CHANNELS),
                  taps = depth->kernel * height->kernel * width->kernel;
    const int64_t per_layer = PK_CEIL_DIV(taps, 4);
    vi32 sums[PIXELS][2];
    PK_UNROLLED(p, pixels)
        PK_UNROLLED(h, 2) sums[p][h] = blocks.halves[h][BIASES];
    for (int64_t group = 0, d = 0, r = 0, t = 0; group < per_layer; group++) {
        const char *sources[4];
        int64_t steps[4];
        PK_UNROLLED(i, 4) {
            const int64_t z = tap_position(depth, call->slice, d), y = tap_position(height, row, r),
                          x = tap_position(width, column, t);
            const int is_live = d < depth->kernel && is_inside(z, depth->input) &&
                                is_inside(y, height->input) && is_inside(x, width->input);
            sources[i] = is_live ? call->x + z * depth->input_stride + y * height->input_stride +
                                       x * width->input_stride + channel
                                 : (const char *)&padding;
            steps[i] = is_live ? width->stride * width->input_stride : 0;
            if (++t == width->kernel && (t = 0, ++r == height->kernel)) r = 0, d++;
        }
        PK_UNROLLED(p, pixels) {
            vhalf pieces[4];
            vi32 x[2];
            PK_UNROLLED(i, 4) pieces[i] = vload_half(sources[i] + p * steps[i], count);
            vinterleave4(pieces, x);
            int layer = 0;
            do
                PK_UNROLLED(h, 2)
                    sums[p][h] =
                        vdot(sums[p][h], x[h] ^ flip, blocks.halves[h][LAYERS + layer * per_layer + group]);
            while (++layer < blocks.layers);
        }
    }
    char *y = call->y + call->slice * depth->output_stride + row * height->output_stride + channel;
    PK_UNROLLED(p, pixels) {
        PK_UNROLLED(h, 2) sums[p][h] = vrescale(sums[p][h], (vf32)blocks.halves[h][SCALES]);
        const vi32 codes = vto_memory_order(vnarrow(sums[p], 2, vnarrowing_of(&params->target)));
        vstore_half(y + (column + p) * width->output_stride, vhalf_of(codes, 0), count);
    }
}

PK_KERNEL(depthwise, int8, any, DOT_TRAITS) {
    const pk_window_call held = *call;
    const pk_axis *width = &held.width;
    for (int64_t row = held.row_begin; row < held.row_end; row++) {
        for (int64_t column = 0, pixels; column < width->output; column += pixels) {
            const int is_interior =
                column + PIXELS <= width->output && tap_position(width, column, 0) >= 0 &&
                tap_position(width, column + PIXELS - 1, width->kernel - 1) < width->input;
            pixels = is_interior ? PIXELS : 1;
            for (int64_t channel = 0; channel < held.channels; channel += CHANNELS) {
                if (is_interior)
                    any_pixels(&held, PIXELS, row, column, channel);
                else
                    any_pixels(&held, 1, row, column, channel);
            }
        }
    }
}
