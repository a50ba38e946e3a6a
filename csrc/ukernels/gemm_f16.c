#include "gemm_float.h"

#ifdef vfma_lane
GEMM(f16, 8, 2)
GEMM(f16, 4, 4)
#elif PK_REGISTERS >= 32
GEMM(f16, 8, 1)
GEMM(f16, 6, 4)
#else
GEMM(f16, 4, 2)
#endif
