// The 8-bit depthwise kernel for any window, in one to three dimensions.
#include "depthwise.h"

enum { PIXELS = PK_REGISTERS / 4 };

// Any window, for `pixels` neighbouring outputs whose taps are either all inside the row or all outside.
PK_INLINE void any_pixels(const pk_window_call *call, int pixels, int is_plain, int64_t row, int64_t column,
                          int64_t channel) {
    const pk_depthwise_int8_params *params = call->params;
    const pk_axis *depth = &call->depth, *height = &call->height, *width = &call->width;
    const vi32 flip = vsplat_word(params->flip);
    const channel_row *block = block_at(call, channel);
    const int64_t count = is_plain ? CHANNELS : PK_MIN(call->channels - channel, CHANNELS),
                  taps = depth->kernel * height->kernel * width->kernel;
    const int64_t per_layer = PK_CEIL_DIV(taps, TAPS);
    vi32 sums[PIXELS][2];
    PK_UNROLLED(p, pixels)
        PK_UNROLLED(h, 2) sums[p][h] = block[BIASES][h];
    for (int64_t group = 0, d = 0, r = 0, t = 0; group < per_layer; group++) {
        const char *sources[TAPS];
        PK_UNROLLED(i, TAPS) {
            const int64_t z = tap_position(depth, call->slice, d), y = tap_position(height, row, r),
                          x = tap_position(width, column, t);
            const int is_live = d < depth->kernel && is_inside(z, depth->input) &&
                                is_inside(y, height->input) && is_inside(x, width->input);
            sources[i] = is_live ? call->x + z * depth->input_stride + y * height->input_stride +
                                       x * width->input_stride + channel
                                 : params->padding;
            if (++t == width->kernel && (t = 0, ++r == height->kernel)) r = 0, d++;
        }
        PK_UNROLLED(p, pixels) {
            channel_row x;
            read_taps(sources, TAPS, p * width->stride * width->input_stride, count, flip, x);
            int layer = 0;
            do
                PK_UNROLLED(h, 2)
                    sums[p][h] =
                        vmultiply_taps(sums[p][h], x[h], block[LAYERS + layer * per_layer + group][h]);
            while (!is_plain && ++layer < block[LAYER_COUNT][0][0]);
        }
    }
    char *y = call->y + call->slice * depth->output_stride + row * height->output_stride + channel;
    PK_UNROLLED(p, pixels) {
        vi32 steps[4];
        rescale(1, block, sums[p], steps);
        const vi32 codes = vto_halves(vnarrow(steps, 4, vnarrowing_of(&params->target)));
        vstore_half(y + (column + p) * width->output_stride, vhalf_of(codes, 0), count);
    }
}

PK_KERNEL(depthwise, int8, any, block = CHANNELS, step = TAPS, DOT_TRAITS) {
    const pk_window_call held = *call;
    const pk_axis *width = &held.width;
    // The outputs whose taps all lie within the row. Their last tile overlaps the one before.
    const int64_t begin = PK_CEIL_DIV(width->padding, width->stride);
    const int64_t room = width->input - 1 - tap_position(width, 0, width->kernel - 1);
    const int64_t end = room < 0 ? 0 : PK_MIN(room / width->stride + 1, width->output);
    for (int64_t row = held.row_begin; row < held.row_end; row++) {
        for (int64_t column = 0; column < width->output;) {
            const int is_tiled = end - begin >= PIXELS && column >= begin && column < end;
            if (is_tiled) column = PK_MIN(column, end - PIXELS);
            for (int64_t channel = 0; channel < held.channels; channel += CHANNELS) {
                const int is_plain =
                    held.channels - channel >= CHANNELS && block_at(call, channel)[LAYER_COUNT][0][0] == 1;
                if (!is_tiled)
                    any_pixels(&held, 1, 0, row, column, channel);
                else if (is_plain)
                    any_pixels(&held, PIXELS, 1, row, column, channel);
                else
                    any_pixels(&held, PIXELS, 0, row, column, channel);
            }
            column += is_tiled ? PIXELS : 1;
        }
    }
}
