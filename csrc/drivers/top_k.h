// Finds the places of the largest or smallest elements of each row, best first. A unit is one row.
// Of equal elements the earlier wins, and NaN is larger than any number.
#pragma once
#include "pykernels/step.h"

typedef struct {
    pk_ref x;      // [rows, length], dense, of float or int64_t
    pk_ref places; // [rows, count], dense, of int64_t
    int64_t length, count;
    int32_t is_float, largest;
} pk_top_k_args;
