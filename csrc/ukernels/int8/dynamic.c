// Gemm on 8-bit codes whose ranges are known only at run time, with an f32 result.
#include "../gemm_finish.h"
#include "pykernels/contracts/dynamic.h"

typedef int gemm_format; // there is only one
#include "gemm_dot.h"

// The sum of (a - za) * (w - zw) is that of a * w, less za * sum(w), less zw * sum(a - za).
PK_INLINE void scale_and_finish(gemm_format format, const pk_gemm_call *call, int64_t row, int vector,
                                vf32 sum, int64_t count) {
    const pk_dynamic_params *params = call->params;
    const pk_code_range *range = (const pk_code_range *)(call->row_data + row * params->range_stride);
    const vf32 *column = (const vf32 *)call->column_data + vector * PK_DYNAMIC_FIELDS;
    vu32 exact = (vu32)sum - (vu32)column[2] * (uint32_t)range->zero_point;
    if (params->has_zero_points) exact -= (vu32)column[3] * (uint32_t)range->sum;
    const vf32 y = vfma(vto_float((vi32)exact), column[0] * range->scale, column[1]);
    (void)format, gemm_finish(PK_f32, call, row, vector, y, count);
}

#define gemm_finish scale_and_finish
#include "pykernels/gemm_body.h"

#if PK_DOT_SIGNED
#define CODES int8
#else
#define CODES uint8
#endif

#define DYNAMIC(height, vectors)                                                                             \
    PK_KERNEL(dynamic, CODES, height##x##vectors##v, rows = height, columns = vectors * PK_LANES, step = 4,  \
              instructions = PK_DOT_INSTRUCTIONS) {                                                          \
        gemm(0, height, vectors, call);                                                                      \
    }

#if PK_REGISTERS >= 32 && PK_DOT_INSTRUCTIONS == 1
DYNAMIC(6, 4)
DYNAMIC(6, 2)
#elif PK_DOT_INSTRUCTIONS == 1
DYNAMIC(6, 2)
#else
DYNAMIC(4, 2)
#endif
