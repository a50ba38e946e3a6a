#include "pykernels/contracts/peak.h"
#include "pykernels/simd/codes.h"

#define CHAINS (PK_REGISTERS - 4)

PK_KERNEL(peak, int8, dot, operations = 8 * CHAINS * PK_LANES) {
    static volatile int32_t ones = 0x01010101, zero = 0; // hidden from the optimizer
    vi32 sums[CHAINS], factor = vsplat_int(ones);
    vf32 total = {0};
    PK_UNROLLED(i, CHAINS) sums[i] = vsplat_int(zero);
    for (int64_t round = 0; round < call->rounds; round++) {
        PK_UNROLLED(i, CHAINS) {
            vi32 a = PK_DOT_INSTRUCTIONS > 1 ? vsplat_int(ones) : factor; // or the product would be hoisted
            sums[i] = vdot(sums[i], a, factor);
        }
    }
    PK_UNROLLED(i, CHAINS) total += vto_float(sums[i]);
    *call->sum = vsum_across(total)[0] / PK_LANES;
}
