// Concatenates row by row. A unit is one row. Copying part by part would leave gaps in the stream of
// stores, which costs a fifth more beyond L2.
#pragma once
#include "pykernels/contracts/join.h"
#include "pykernels/step.h"

typedef struct {
    pk_join_kernel kernel;
    pk_join_call call;
    pk_ref y, x[PK_JOIN_PARTS];
} pk_join_args;
