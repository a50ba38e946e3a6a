// The n-dimensional loop for elementwise work and copies. The kernel does the last two dimensions.
// A unit is `unit_rows` by `unit_columns` of them; columns vary fastest.
#pragma once
#include "pykernels/contracts/map.h"
#include "pykernels/step.h"

enum { PK_MAP_RANK = 12 };

typedef struct {
    pk_ref start;
    int64_t strides[PK_MAP_RANK];
} pk_map_operand;

typedef struct {
    pk_map_kernel kernel;
    int64_t rank, shape[PK_MAP_RANK]; // at least two dimensions
    int64_t unit_rows, unit_columns;
    int64_t operand_count;
    pk_map_operand operands[1 + PK_MAP_INPUTS]; // the output, then the inputs
    float params[PK_MAP_PARAMS];
} pk_map_args;
