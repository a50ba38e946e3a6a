// The epilogue of every GEMM with float sums and output.
#pragma once
#include "pykernels/contracts/gemm.h"
#include "pykernels/kernel.h"

PK_INLINE void gemm_finish(pk_float type, const pk_gemm_call *call, int64_t row, int vector, vf32 sum,
                           int64_t count) {
    const int offset = vector * PK_LANES * type;
    if (call->residual)
        sum += vload_first(type, call->residual + row * call->residual_stride + offset, count);
    sum = vclamp(sum, vsplat(call->low), vsplat(call->high));
    vstore_first(type, call->c + row * call->c_stride + offset, sum, count);
}
