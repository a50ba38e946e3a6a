// The contract and the driver's arguments. Python reads the headers in this folder through cffi.
#pragma once
#include "pykernels/step.h"

#define pk_grid_sample_version 1

enum { GRID_ZEROS, GRID_BORDER, GRID_REFLECTION };

// grid_sample: samples one dense channels-last image at `pixels` positions, each an (x, y) from -1 to 1.
typedef struct {
    int64_t pixels, height, width, channels;
    int32_t nearest, padding, align_corners;
    const float *x, *grid;
    float *y;
} pk_grid_sample_call;

// A unit is one output pixel.
typedef struct {
    void (*kernel)(const pk_grid_sample_call *);
    pk_grid_sample_call call; // with the sizes of one whole image
    pk_ref x, grid, y;
} pk_grid_sample_args;
