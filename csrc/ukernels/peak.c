#include "pykernels/contracts/peak.h"
#include "pykernels/kernel.h"

#define CHAINS (PK_REGISTERS - 4)

PK_KERNEL(peak, f32, fma, operations = 2 * CHAINS * PK_LANES) {
    static volatile float one = 1, zero = 0; // hidden from the optimizer, which would merge the chains
    vf32 sums[CHAINS], factor = vsplat(one), total = {0};
    PK_UNROLLED(i, CHAINS) sums[i] = vsplat(zero);
    for (int64_t round = 0; round < call->rounds; round++)
        PK_UNROLLED(i, CHAINS) sums[i] = vfma(factor, factor, sums[i]);
    PK_UNROLLED(i, CHAINS) total += sums[i];
    *call->sum = vsum_across(total)[0] / PK_LANES;
}
