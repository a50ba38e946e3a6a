// Writes each row of y whole, from one run of bytes of each part. A unit is one row.
// Copying part by part would leave gaps in the stream of stores, which costs a fifth more beyond L2.
#pragma once
#include "pykernels/step.h"

enum { PK_JOIN_PARTS = 16 };

typedef struct {
    pk_ref y;
    int64_t y_row, part_count;
    struct {
        pk_ref x;
        int64_t x_row, bytes;
    } parts[PK_JOIN_PARTS];
} pk_join_args;
