// Finds the input of a convolution's output pixels, as the table of row pointers that gemm reads.
#pragma once
#include "pykernels/contracts/window.h"

typedef struct {
    pk_axis depth, height, width;
    int64_t image_stride;
    int64_t run_pixels; // 1, or the kernel's width where a row of taps is contiguous and read as one run
    int64_t run_bytes;
    const char *padding; // one run of the value that lies outside the image
} pk_gather;

// Fills table[tap][rows] for output pixels [first, first + rows). A run that straddles the image's edge
// is copied into `patches`, which has room for every run of the table.
void pk_gather_rows(const pk_gather *gather, const char *x, int64_t first, int64_t rows, const char **table,
                    char *patches);
