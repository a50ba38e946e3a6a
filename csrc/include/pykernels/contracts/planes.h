// planes: writes rows [begin, end) of channel-major planes, whose rows follow each other without gaps.
// A kernel may read, but not use, two rows and 256 bytes on either side of a plane of x.
//
//   flavor              traits         `table` has, for each output channel
//   depthwise_f32       size, stride   floats: the bias, then size x size taps. The result is clamped.
//   flat_depthwise_f32  size           the same, for stride 1 and size / 2 of padding. See `edges`.
//   patches_f32         stride         a pk_patch
//   depth_to_space_f32                 int32: the four input channels of a 2 x 2 block
//   resize_f32                         nothing; it reads `row_taps` and `column_taps`
#pragma once
#include <stdint.h>

#define pk_planes_version 1

// y[row, column] = x[channel, row * stride - top, column * stride - left], or zero outside the plane.
typedef struct {
    int32_t channel, top, left;
} pk_patch;

// Two taps for each output position. A tap of weight zero is skipped.
// The taps of any `lanes` neighbouring columns lie within 2 * lanes pixels from the first one's first.
typedef struct {
    const int32_t *first, *second;
    const float *first_weight, *second_weight;
} pk_tap_pairs;

typedef struct {
    int64_t channel, channel_end, begin, end;
    int64_t x_height, x_width, y_width;
    int64_t top, left; // padding
    const char *x;
    char *y;
    int64_t x_stride, y_stride; // bytes between channels
    const void *table;
    // For flat_depthwise, whose `begin` and `end` are pixels and which writes whole vectors: for each vector,
    // each column and then each row of taps but the middle ones, a bit per lane where it lies in the plane.
    const uint16_t *edges;
    pk_tap_pairs row_taps, column_taps;
    float low, high;
} pk_planes_call;

typedef void (*pk_planes_kernel)(const pk_planes_call *);
