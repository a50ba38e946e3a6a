// Walks a nest of loops over blocks, and has a move kernel copy each. A unit is one block.
// If the call streams, the cuts between columns shift back onto the cache lines of y.
#pragma once
#include "pykernels/contracts/move.h"
#include "pykernels/step.h"

enum { PK_MOVE_RANK = 24 };

typedef struct {
    int64_t count, x_step, y_step, index_step;
} pk_move_loop;

typedef struct {
    pk_move_kernel kernel;
    pk_move_call call; // for a whole block
    pk_ref x, y, indices, fault;
    int64_t rows, columns;         // in all
    int64_t row_loop, column_loop; // the loops that cut them into blocks
    int64_t rank;
    pk_move_loop loops[PK_MOVE_RANK]; // the fastest first
} pk_move_args;
