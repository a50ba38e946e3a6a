#include "pykernels/contracts/stream.h"
#include "pykernels/kernel.h"

enum { CHAINS = 8 };

PK_KERNEL(stream, read, vector) {
    vu32 sums[CHAINS] = {{0}}, total = {0};
    for (int64_t round = 0; round < call->rounds; round++)
        for (const char *x = call->x; x < call->x + call->bytes; x += CHAINS * PK_VECTOR_BYTES)
            PK_UNROLLED(i, CHAINS) sums[i] += (vu32)vload(PK_f32, x + i * PK_VECTOR_BYTES);
    PK_UNROLLED(i, CHAINS) total += sums[i];
    *call->sum = 0;
    PK_UNROLLED(lane, PK_LANES) *call->sum += total[lane];
}
