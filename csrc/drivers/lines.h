// Runs a kernel that works along one axis over a batch of [count][length] blocks. Long lines may be cut into
// segments, each with a result of its own. A unit is `unit_count` lines of one segment of one block.
#pragma once
#include "pykernels/contracts/reduce.h"
#include "pykernels/step.h"

typedef struct {
    pk_lines_kernel kernel;
    pk_lines_call call; // with one whole block's sizes and strides
    pk_ref x, y, weight, bias;
    int64_t x_block_stride, y_block_stride;
    int64_t segments, segment_length, y_segment_stride;
    int64_t unit_count;
    int32_t flushes; // subnormals
} pk_lines_args;
