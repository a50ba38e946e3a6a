#include "pykernels/contracts/map.h"
#include "pykernels/kernel.h"

PK_INLINE void turn(pk_float type, int is_interleaved, const pk_map_call *call, int64_t row, int64_t pair,
                    int64_t count) {
    const vi32 lanes = vlane_numbers(), zipped = lanes / 2 + lanes % 2 * PK_LANES;
    const int64_t start = (is_interleaved ? 2 * pair : pair) * type,
                  gap = (is_interleaved ? PK_LANES : call->columns) * type;
    const int64_t low_count = is_interleaved ? 2 * count : count,
                  high_count = is_interleaved ? 2 * count - PK_LANES : count;
    const char *x = call->x[0].data + row * call->x[0].row_stride + start;
    char *y = call->y.data + row * call->y.row_stride + start;
    vf32 cosine = vload_first(type, call->x[1].data + row * call->x[1].row_stride + pair * type, count);
    vf32 sine = vload_first(type, call->x[2].data + row * call->x[2].row_stride + pair * type, count);
    vf32 low = vload_first(type, x, low_count), high = vload_first(type, x + gap, high_count);
    vf32 a = is_interleaved ? vshuffle(low, high, 2 * lanes) : low;
    vf32 b = is_interleaved ? vshuffle(low, high, 2 * lanes + 1) : high;
    low = vfma(a, cosine, -(b * sine)), high = vfma(b, cosine, a * sine);
    vstore_first(type, y, is_interleaved ? vshuffle(low, high, zipped) : low, low_count);
    vstore_first(type, y + gap, is_interleaved ? vshuffle(low, high, zipped + PK_LANES / 2) : high,
                 high_count);
}

#define ROTARY(type, name, is_interleaved)                                                                   \
    PK_KERNEL(rotary, name##_##type, vector) {                                                               \
        const pk_map_call held = *call;                                                                      \
        for (int64_t row = 0; row < held.rows; row++) {                                                      \
            int64_t pair = 0;                                                                                \
            for (; pair + PK_LANES <= held.columns; pair += PK_LANES)                                        \
                turn(PK_##type, is_interleaved, &held, row, pair, PK_LANES);                                 \
            if (pair < held.columns) turn(PK_##type, is_interleaved, &held, row, pair, held.columns - pair); \
        }                                                                                                    \
    }

PK_FOR_FLOATS(ROTARY, halves, 0)
PK_FOR_FLOATS(ROTARY, interleaved, 1)
