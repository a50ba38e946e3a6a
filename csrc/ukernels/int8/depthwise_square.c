// 8-bit depthwise kernels for square windows. A lane holds one column of taps, so they slide along the rows.
#include "depthwise.h"

enum { MAX_KERNEL = 7, MAX_ROWS = 8, MAX_GROUPS = MAX_ROWS / TAPS };

// The constants of one loop. A plain one has whole vectors, no flip, and one layer of weights.
typedef struct {
    int kernel, stride, rows, is_plain, only_saturates;
} shape;

PK_INLINE int input_rows(shape s) { return s.kernel + s.rows - 1; }
PK_INLINE int groups(shape s) { return PK_CEIL_DIV(input_rows(s), TAPS); }

// A pass along one or two output rows. Its columns are a dilation apart, and column 0 is the first inside.
typedef struct {
    const char *rows[MAX_ROWS];
    int64_t column, width, offset, step;
    char *y;
    int64_t below, y_step, outputs; // with no row below, `below` is zero
} pass;

typedef channel_row tap_column[MAX_GROUPS];

PK_INLINE void read_column(shape s, pass *at, int64_t count, const pk_depthwise_int8_params *params,
                           tap_column taps) {
    const vi32 flip = s.is_plain ? (vi32){0} : vsplat_word(params->flip);
    if (__builtin_expect(is_inside(at->column++, at->width), 1)) {
        PK_UNROLLED(g, groups(s))
            read_taps(at->rows + TAPS * g, input_rows(s) - TAPS * g, at->offset, count, flip, taps[g]);
    } else {
        const vi32 padding = (vsplat_word(params->padding) ^ flip) & (TAPS == 4 ? -1 : 0xff00ff);
        PK_UNROLLED(g, groups(s)) taps[g][0] = taps[g][1] = padding;
    }
    at->offset += at->step;
}

// Adds an input column, as column `t` of the window, to the sums of one pixel in each row.
PK_INLINE void add_column(shape s, tap_column taps, const channel_row *layer, int t, vi32 sums[4]) {
    PK_UNROLLED(g, groups(s))
        PK_UNROLLED(j, 2 * s.rows)
            sums[j] =
                vmultiply_taps(sums[j], taps[g][j % 2], layer[(j / 2 * s.kernel + t) * groups(s) + g][j % 2]);
}

PK_INLINE int layer_rows(shape s) { return s.rows * s.kernel * groups(s); }
PK_INLINE int layer_count(shape s, const channel_row *block) {
    return s.is_plain ? 1 : block[LAYER_COUNT][0][0];
}

PK_INLINE void store_pixel(shape s, pass *at, int64_t count, const pk_depthwise_int8_params *params,
                           const vi32 steps[4]) {
    const vi32 codes =
        vto_halves(s.only_saturates ? vpack_bytes(steps) : vnarrow(steps, 4, vnarrowing_of(&params->target)));
    if (s.rows == 2) vstore_half(at->y + at->below, vhalf_of(codes, 1), count);
    vstore_half(at->y, vhalf_of(codes, 0), count);
    at->y += at->y_step;
}

// Moves a window of three columns on by `columns`, so that each input column is interleaved once.
PK_INLINE void slide(shape s, pass *at, int columns, int64_t count, const pk_depthwise_int8_params *params,
                     tap_column taps[3]) {
    PK_UNROLLED(t, 3) {
        if (t + columns < 3)
            PK_UNROLLED(h, 2) taps[t][0][h] = taps[t + columns][0][h];
        else
            read_column(s, at, count, params, taps[t]);
    }
}

PK_INLINE void sum_window(shape s, tap_column taps[3], const channel_row *block,
                          const channel_row *first_layer, vi32 sums[4]) {
    PK_UNROLLED(j, 2 * s.rows) sums[j] = block[BIASES][j % 2];
    PK_UNROLLED(t, 3) add_column(s, taps[t], first_layer, t, sums);
    for (int layer = 1; layer < layer_count(s, block); layer++)
        PK_UNROLLED(t, 3) add_column(s, taps[t], block + LAYERS + layer * layer_rows(s), t, sums);
}

// A 3x3 window and its weights stay in registers. Each pixel is finished during the next one's sums, as its
// chain of latencies would otherwise fill the CPU's schedulers.
PK_INLINE void small_pass(shape s, pass at, const channel_row *block, int64_t count,
                          const pk_depthwise_int8_params *params) {
    channel_row held[6];
    PK_UNROLLED(i, 2 * layer_rows(s)) held[i / 2][i % 2] = block[LAYERS + i / 2][i % 2];
    const channel_row *first_layer = (const channel_row *)held;
    tap_column taps[3];
    vi32 sums[4], steps[4];
    slide(s, &at, 3, count, params, taps);
    sum_window(s, taps, block, first_layer, sums);
    while (--at.outputs) {
        slide(s, &at, s.stride, count, params, taps);
        rescale(s.rows, block, sums, steps);
        sum_window(s, taps, block, first_layer, sums);
        store_pixel(s, &at, count, params, steps);
    }
    rescale(s.rows, block, sums, steps);
    store_pixel(s, &at, count, params, steps);
}

// Where the window does not fit, registers hold sums instead: each column adds to every pixel that it
// reaches.
PK_INLINE void large_pass(shape s, pass at, const channel_row *block, int64_t count,
                          const pk_depthwise_int8_params *params) {
    const int open = PK_CEIL_DIV(s.kernel, s.stride), early = open * s.stride - s.kernel;
    vi32 sums[MAX_KERNEL][4] = {{{0}}}, steps[4];
    at.column -= early, at.offset -= early * at.step;
    for (int64_t pixel = 1 - open; pixel < at.outputs; pixel++) {
        PK_UNROLLED(p, open)
            PK_UNROLLED(j, 2 * s.rows) sums[p][j] = p + 1 < open ? sums[p + 1][j] : block[BIASES][j % 2];
        PK_UNROLLED(c, s.stride) {
            tap_column taps;
            read_column(s, &at, count, params, taps);
            int layer = 0;
            do
                PK_UNROLLED(p, open) {
                    const int t = s.kernel - (p + 1) * s.stride + c;
                    if (t >= 0) add_column(s, taps, block + LAYERS + layer * layer_rows(s), t, sums[p]);
                }
            while (++layer < layer_count(s, block));
        }
        if (pixel < 0) continue;
        rescale(s.rows, block, sums[0], steps);
        store_pixel(s, &at, count, params, steps);
    }
}

// One output row and, if `is_pair`, the one a dilation below it: every `dilation`-th pixel from `phase`.
PK_INLINE pass pass_for(shape s, const pk_window_call *call, int64_t row, int is_pair, int64_t phase) {
    const pk_axis *height = &call->height, *width = &call->width;
    const int64_t dilation = width->dilation, start = tap_position(width, phase, 0);
    pass at = {
        .column = start,
        .width = width->input,
        .offset = start * width->input_stride,
        .step = dilation * width->input_stride,
        .y = call->y + row * height->output_stride + phase * width->output_stride,
        .below = is_pair ? height->dilation * height->output_stride : 0,
        .y_step = dilation * width->output_stride,
        .outputs = width->output,
    };
    if (dilation > 1) {
        const int64_t first_inside = (start % dilation + dilation) % dilation;
        at.column = (start - first_inside) / dilation;
        at.width = PK_CEIL_DIV(width->input - first_inside, dilation);
        at.outputs = PK_CEIL_DIV(width->output - phase, dilation);
    }
    PK_UNROLLED(i, input_rows(s)) {
        const int64_t line = tap_position(height, row, i);
        const int is_live = is_inside(line, height->input) && (i < s.kernel || is_pair);
        at.rows[i] = is_live ? call->x + line * height->input_stride
                             : ((const pk_depthwise_int8_params *)call->params)->padding;
    }
    return at;
}

typedef void (*pass_loop)(const pass *, const channel_row *, int64_t, const pk_depthwise_int8_params *);

// With stride 1, a dilated window is an ordinary one on each of the interleaved sub-images.
PK_INLINE void fixed(shape s, const pk_window_call *call, pass_loop any, pass_loop plain) {
    const pk_depthwise_int8_params *params = call->params;
    const int64_t gap = call->height.dilation, phases = PK_MIN(call->width.dilation, call->width.output);
    for (int64_t top = call->row_begin; top < call->row_end; top += s.rows * gap) {
        for (int64_t row = top; row < PK_MIN(top + gap, call->row_end); row++) {
            for (int64_t phase = 0; phase < phases; phase++) {
                pass at = pass_for(s, call, row, s.rows == 2 && row + gap < call->row_end, phase);
                for (int64_t channel = 0; channel < call->channels; channel += CHANNELS) {
                    const channel_row *block = block_at(call, channel);
                    const int64_t count = PK_MIN(call->channels - channel, CHANNELS);
                    const int is_plain =
                        count == CHANNELS && block[LAYER_COUNT][0][0] == 1 && !params->flip[0];
                    (is_plain ? plain : any)(&at, block, count, params);
                    at.offset += CHANNELS, at.y += CHANNELS;
                }
            }
        }
    }
}

#define PASS_LOOP(name, size, stride, is_plain, saturates)                                                   \
    static __attribute__((noinline)) void name(const pass *at, const channel_row *block, int64_t count,      \
                                               const pk_depthwise_int8_params *params) {                     \
        const shape s = {size, stride, 3 - stride, is_plain, saturates};                                     \
        if (size == 3 && TAPS == 4 && PK_REGISTERS >= 32)                                                    \
            small_pass(s, *at, block, is_plain ? CHANNELS : count, params);                                  \
        else                                                                                                 \
            large_pass(s, *at, block, is_plain ? CHANNELS : count, params);                                  \
    }

#define FIXED(name, size, stride, ...)                                                                       \
    PASS_LOOP(any_##name, size, stride, 0, 0)                                                                \
    PASS_LOOP(plain_##name, size, stride, 1, 0)                                                              \
    PASS_LOOP(saturating_##name, size, stride, 1, 1)                                                         \
    PK_KERNEL(depthwise, int8, name, kernel_height = size, kernel_width = size, stride_height = stride,      \
              stride_width = stride, volumetric = 0, block = CHANNELS, step = TAPS, DOT_TRAITS,              \
              __VA_ARGS__) {                                                                                 \
        const int saturates = only_saturates(&((const pk_depthwise_int8_params *)call->params)->target);     \
        fixed((shape){size, stride, 3 - stride, 0, 0}, call, any_##name,                                     \
              size == 3 && saturates ? saturating_##name : plain_##name);                                    \
    }

FIXED(3x3, 3, 1, rows = 2)
FIXED(5x5, 5, 1, rows = 2)
FIXED(7x7, 7, 1, rows = 2)
FIXED(3x3s2, 3, 2, dilated = 0)
FIXED(5x5s2, 5, 2, dilated = 0)
