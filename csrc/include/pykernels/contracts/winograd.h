// Winograd's transforms, for 3 x 3 weights. The traits `tile` and `span` are the sides of a tile's output and
// input. A transformed tile is span * span positions, each a row of f32 channels padded to whole vectors.
// Strides are in bytes.
//   weights, input: pixels to positions; pixels outside the live ranges count as zero
//   output:         positions to pixels: clamp(sum + bias + residual), within the live ranges.
//                   It sets *rejected if a sum is not finite, and then its output is void.
// An output of the 4 x 4 tile is computed from pixels outside its window too. They cancel, but their rounding
// errors stay. So that input transform also fills in *windows. A pixel's energy is the sum over its channels
// of gain * x * x, and the tile's is that of each channel's largest x.
#pragma once
#include <stdint.h>

#define pk_winograd_version 2

// The most that the energy of a tile's peaks may be, over that of a window. At this ratio, the errors that
// leak into an output are about 2e-4 of its usual size.
enum { PK_WINOGRAD_CONTRAST = 4000 };

// Bit row * 4 + column stands for one output.
typedef struct {
    uint16_t swamped; // its window has too little of the tile's energy
    uint16_t blank;   // its window is all zeros, and the tile is not
} pk_winograd_windows;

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
    const float *gains;                  // for each channel, padded to whole vectors
    int64_t output_rows, output_columns; // the outputs whose windows matter
    pk_winograd_windows *windows;
} pk_winograd_call;

typedef void (*pk_winograd_kernel)(const pk_winograd_call *);
