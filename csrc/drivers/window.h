// Runs a depthwise or pooling kernel over a batch.
// A unit is `unit_rows` output rows of one slice, for `unit_channels` channels; rows vary fastest.
#pragma once
#include "activation.h"
#include "pykernels/contracts/window.h"
#include "pykernels/step.h"

typedef struct {
    pk_window_kernel kernel;
    pk_window_call call; // with the geometry, the clamp and params
    pk_ref x, y, weights;
    int64_t images, x_image_stride, y_image_stride;
    int64_t x_bytes, y_bytes, weight_bytes; // per channel
    int64_t unit_rows, unit_channels;
    pk_activation activation;
} pk_window_args;
