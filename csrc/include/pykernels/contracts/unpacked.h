// unpacked: as gemm, on weights where they lie, for products with too few rows to repay packing. There is
// one tap, and no table or partial sums. `params` points to one int64, the weights' larger stride.
//   dot:  each column's weights are contiguous.
//   axpy: the columns are contiguous.
#pragma once
#include "gemm.h"

#define pk_unpacked_version 1

typedef pk_gemm_call pk_unpacked_call;
