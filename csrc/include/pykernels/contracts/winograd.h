// The transforms of Winograd's F(m x m, 3 x 3), where the trait `tile` is m. A transformed tile has
// (m + 2)^2 positions, each a row of f32 channels padded to whole vectors. Strides are in bytes.
//   winograd.weights: 3 x 3 pixels to positions
//   winograd.input:   (m + 2) x (m + 2) pixels to positions; pixels outside the live ranges count as zero
//   winograd.output:  positions to m x m pixels: clamp(sum + residual), within the live ranges.
//                     It sets *non_finite if any sum is infinite or NaN, and then its output is void.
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
    int32_t *non_finite;
} pk_winograd_call;

typedef void (*pk_winograd_kernel)(const pk_winograd_call *);
