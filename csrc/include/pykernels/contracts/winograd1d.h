// Winograd's transforms along one axis. A tile is 4 outputs, `dilation` pixels apart. With a group of
// `span` - 3 taps they read `span` pixels, and a transformed tile is as many positions, each a row of f32
// channels padded to whole vectors. The last position depends only on the group's last tap.
// Tiles start at `dilation` neighbouring pixels, and then again after the pixels that those have covered.
// Strides are in bytes.
//   weights: one group of taps, which are its first `length` pixels and then zeros, to positions
//   input:   pixels to positions. It also gives each pixel's energy, the sum over channels of gain * x * x.
//   output:  positions to pixels: clamp(sum + bias + residual). A tile with a sum that is not finite gets
//            its flag in `rejected` set, and its outputs are void. Other flags stay as they are.
#pragma once
#include <stdint.h>

#define pk_winograd1d_version 1

enum { PK_WINOGRAD1D_TILE = 4, PK_WINOGRAD1D_MAX_SPAN = 8 };

typedef struct {
    int64_t channels, tiles;
    char *pixels; // pixel 0. Those outside [0, length) count as zero, and are never written
    int64_t pixel_stride, length, dilation;
    int64_t start, phase; // the first tile's first pixel, and its place among its `dilation` neighbours
    char *positions;
    int64_t tile_stride, position_stride;
    const char *zeros;           // a pixel's worth
    const float *gains;          // for each channel, padded to whole vectors
    float *energies;             // [tiles][PK_WINOGRAD1D_MAX_SPAN], zero past the span
    const char *bias, *residual; // the residual is optional, and starts at pixel 0
    int64_t residual_stride;
    float low, high;
    uint8_t *rejected;
} pk_winograd1d_call;

typedef void (*pk_winograd1d_kernel)(const pk_winograd1d_call *);
