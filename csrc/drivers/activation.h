#pragma once
#include "pykernels/contracts/map.h"

// Applies `activation`, if there is one, in place to a block whose columns are contiguous.
void pk_activate(const pk_activation *activation, pk_block block, int64_t rows, int64_t columns);
