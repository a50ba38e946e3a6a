// Runs an encode kernel over groups of rows. A unit is one of a group's `parts`, which are about equal.
#pragma once
#include "pykernels/contracts/dynamic.h"
#include "pykernels/step.h"

typedef struct {
    pk_encode_kernel kernel;
    pk_encode_call call; // with one group's rows
    pk_ref x, y, ranges;
    pk_ref
        bounds; // [group][part][2]: what the bounds flavor writes in place of y, and the rows flavor may read
    int64_t x_group_stride;
    int64_t parts;
} pk_encode_args;
