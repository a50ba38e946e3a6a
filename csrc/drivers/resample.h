// Runs a resample kernel over a batch of images. A unit is one output row.
#pragma once
#include "pykernels/contracts/resample.h"
#include "pykernels/step.h"

typedef struct {
    pk_resample_kernel kernel;
    pk_resample_call call;
    pk_ref x, y;
    int64_t rows, x_image_stride, y_image_stride;
} pk_resample_args;
