// 8-bit depthwise convolution. Four taps of a channel share a lane, so that one dot product does them all.
// The kernels work on two vectors of channels at a time.
#pragma once
#include "pykernels/contracts/window.h"
#include "pykernels/requantize.h"

#define CHANNELS (2 * PK_LANES)

// Without a dot product of bytes, a lane holds two taps of 16 bits instead.
#if PK_DOT_INSTRUCTIONS > 1 && !PK_DOT_SIGNED
#define TAPS 2
#define vmultiply_taps vdot16
#else
#define TAPS 4
#define vmultiply_taps vdot
#endif

enum { BIASES, SCALES, LAYER_COUNT, LAYERS };

typedef vi32 channel_row[2];

PK_INLINE const channel_row *block_at(const pk_window_call *call, int64_t channel) {
    const int64_t bytes = ((const pk_depthwise_int8_params *)call->params)->block_bytes;
    return (const channel_row *)(call->weights + channel / CHANNELS * bytes);
}

PK_INLINE int is_inside(int64_t position, int64_t size) { return (uint64_t)position < (uint64_t)size; }

PK_INLINE int64_t tap_position(const pk_axis *axis, int64_t output, int64_t tap) {
    return output * axis->stride + tap * axis->dilation - axis->padding;
}

// Puts each channel's codes from `live` places, or as many as fit, in one lane. The rest of the lane is junk.
PK_INLINE void read_taps(const char *const *places, int live, int64_t offset, int64_t count, vi32 flip,
                         channel_row taps) {
    vhalf pieces[4];
    PK_UNROLLED(i, 4)
        pieces[i] = i < live && i < TAPS ? vload_half(places[i] + offset, count) : pieces[i - 1];
    const vi32 low = vzip_halves(pieces[0], pieces[1]) ^ flip;
    const vi32 high = live > 2 ? vzip_halves(pieces[2], pieces[3]) ^ flip : low;
    PK_UNROLLED(h, 2) taps[h] = TAPS == 4 ? vzip16(low, high, h) : vzip8(low, (vi32){0}, h);
}

PK_INLINE void rescale(int rows, const channel_row *block, const vi32 *sums, vi32 steps[4]) {
    PK_UNROLLED(j, 4) steps[j] = vrescale(sums[j % (2 * rows)], (vf32)block[SCALES][j % 2]);
}
