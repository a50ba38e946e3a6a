// resample: each output pixel is a weighted sum of a few input rows and columns. Channels are contiguous,
// and strides are in bytes.
//   pixels: any number of channels, a vector of them at a time.
//   lines:  pixels have no gaps, and a vector spans several. Needs `steps` in place of `across`, and scratch.
//   max_lines: as lines, but the maximum takes the place of the weighted sum.
#pragma once
#include <stdint.h>

#define pk_resample_version 2

// Output i is the sum over t of weights[i * taps + t] times the input at indices[i * taps + t].
typedef struct {
    int64_t taps;
    const int64_t *indices;
    const float *weights;
} pk_samples;

typedef struct {
    int64_t row_begin, row_end; // of the output
    int64_t columns, input_columns, channels;
    const char *x; // the image's first element
    char *y;
    int64_t x_row, x_column, y_row, y_column;
    pk_samples down, across;
    // A step makes `step_length` elements of a line. Each of its taps reads two vectors from the element
    // steps.indices[step * taps + t]. `lanes` says which of those each output takes, and it and the
    // weights have a vector for every tap.
    pk_samples steps;
    const int32_t *lanes;
    int64_t step_length;
    // Optional, for lines only. A sum is divided by its output row's count times that of its place in the
    // line.
    const float *row_counts, *line_counts;
    float low, high; // a clamp, for lines only
    int64_t slots;   // a power of two; one output's rows lie within this many
    char *scratch;   // `slots` int64 and down.taps pointers; from `slot_offset`, `slots` lines of f32
    int64_t slot_offset, slot_bytes;
} pk_resample_call;

typedef void (*pk_resample_kernel)(const pk_resample_call *);
