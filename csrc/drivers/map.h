// The n-dimensional loop for elementwise work. Kernels do the last two dimensions.
// A unit is `unit_rows` by `unit_columns` of them; columns vary fastest.
// Several stages take turns on each block of a unit, and pass it on in temporaries that stay in L1.
#pragma once
#include "pykernels/contracts/map.h"
#include "pykernels/step.h"

enum { PK_MAP_RANK = 12, PK_MAP_OPERANDS = 12, PK_MAP_STAGES = 24 };
enum { PK_MAP_TEMPORARIES = 8, PK_MAP_TEMPORARY_BYTES = 8192 };

typedef struct {
    pk_ref start;
    int64_t strides[PK_MAP_RANK];
} pk_map_operand;

// A place is an operand's index, or PK_MAP_OPERANDS plus a temporary's.
typedef struct {
    pk_map_kernel kernel;
    int32_t output, inputs[PK_MAP_INPUTS];
    int32_t output_bytes; // of one element
    int32_t is_flat;      // in every place, a block's rows follow each other as one row
    int32_t repeats_row;  // it fills a temporary of its own with one row, so it can serve the next block too
    float params[PK_MAP_PARAMS];
} pk_map_stage;

typedef struct {
    int64_t rank, shape[PK_MAP_RANK]; // at least two dimensions
    int64_t unit_rows, unit_columns, block_rows, block_columns;
    int64_t operand_count, stage_count;
    pk_map_operand operands[PK_MAP_OPERANDS];
    pk_map_stage stages[PK_MAP_STAGES];
} pk_map_args;
