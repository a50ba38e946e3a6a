// Winograd's transforms, for 3 x 3 weights. The traits `tile` and `span` are the sides of a tile's output and
// input. A transformed tile is span * span positions, each a row of f32 channels padded to whole vectors.
// Strides are in bytes.
//   weights, input: pixels to positions; pixels outside the live ranges count as zero
//   output:         positions to pixels: clamp(sum + bias + residual), within the live ranges.
//                   It sets *rejected if a sum is not finite, and then its output is void.
#pragma once
#include <stdint.h>

#define pk_winograd_version 1

typedef struct {
    int64_t channels;
    char *pixels; // the tile's top left corner
    int64_t row_stride, pixel_stride;
    int64_t row_begin, row_end, column_begin, column_end;
    char *positions;
    int64_t position_stride;
    const char *bias, *residual; // the residual is optional
    int64_t residual_row_stride, residual_pixel_stride;
    float low, high;
    int32_t *rejected;
} pk_winograd_call;

typedef void (*pk_winograd_kernel)(const pk_winograd_call *);
