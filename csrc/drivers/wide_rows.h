// Follows a lowbit product whose input is meant to keep f32's precision. Rows that 8-bit terms cannot hold
// are computed again from their floats. A unit is one row.
#pragma once
#include "pykernels/contracts/map.h"
#include "pykernels/step.h"

typedef struct {
    pk_ref x, codes;                  // the input, and what the encode kernel made of it
    pk_ref panels, bias, residual, y; // as the lowbit contract has them
    int64_t x_stride, residual_stride, y_stride;
    int64_t columns, depth, bits, panel_columns;
    int64_t spans, span_length, span_words;
    int64_t code_bytes, anchor_offset;      // of one span of `codes`
    int64_t weight_bytes, zero_point_bytes; // of one span of a panel
    float low, high;
    pk_activation activation;
} pk_wide_rows_args;
