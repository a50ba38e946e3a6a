// narrow.bf16: rounds f32 to bf16, ties to even, for the weights of gemm.bf16. Columns are contiguous.
#pragma once
#include "map.h"

#define pk_narrow_version 1

typedef pk_map_call pk_narrow_call;
