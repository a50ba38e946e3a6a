// Work along an axis that is scalar C: integer reductions and searches, and running sums.
#include "groups.h"
#include "pykernels/contracts/reduce.h"

#define AT(T, array, i, j) ((T##_t *)(held.array + (i) * held.array##_stride + (j) * held.array##_step))

// A loop over k in which the compiler can vectorize the groups.
#define FOR_GROUPS(count, statement)                                                                         \
    do {                                                                                                     \
        int64_t done = 0;                                                                                    \
        for (; done + GROUP <= (count); done += GROUP)                                                       \
            INDEPENDENT for (int lane = 0; lane < GROUP; lane++) {                                           \
                const int64_t k = done + lane;                                                               \
                statement;                                                                                   \
            }                                                                                                \
        for (int64_t k = done; k < (count); k++) statement;                                                  \
    } while (0)

// Folds `length` contiguous items into `total`. Each lane keeps its own result until the end.
#define FOLD(T, total, combine, length, item)                                                                \
    do {                                                                                                     \
        enum { LANES = 2 * PK_VECTOR_BYTES / sizeof(T##_t) };                                                \
        const int64_t whole = (length) / LANES * LANES;                                                      \
        if (whole) {                                                                                         \
            T##_t lanes[LANES];                                                                              \
            for (int k = 0; k < LANES; k++) lanes[k] = item;                                                 \
            for (int64_t done = LANES; done < whole; done += LANES)                                          \
                for (int lane = 0; lane < LANES; lane++) {                                                   \
                    const int64_t k = done + lane;                                                           \
                    lanes[lane] = combine(lanes[lane], item);                                                \
                }                                                                                            \
            for (int lane = 0; lane < LANES; lane++) total = combine(total, lanes[lane]);                    \
        }                                                                                                    \
        for (int64_t k = whole; k < (length); k++) total = combine(total, item);                             \
    } while (0)

#define REDUCE(name, T, identity, combine)                                                                   \
    PK_KERNEL(reduce, name##_##T, groups) {                                                                  \
        const pk_lines_call held = *call;                                                                    \
        T##_t *y = (T##_t *)held.y;                                                                          \
        for (int64_t i = 0; i < held.count; i++) {                                                           \
            T##_t total = identity, *x = AT(T, x, i, 0);                                                     \
            if (held.x_step == sizeof *x) FOLD(T, total, combine, held.length, x[k]);                        \
            y[i] = total;                                                                                    \
        }                                                                                                    \
        for (int64_t j = 0; j < held.length && held.x_step != sizeof *y; j++) {                              \
            const T##_t *x = AT(T, x, 0, j);                                                                 \
            FOR_GROUPS(held.count, y[k] = combine(y[k], x[k]));                                              \
        }                                                                                                    \
    }

// A contiguous line is first narrowed down to the block that holds the answer, by the blocks' peaks.
#define ARGMAX(T)                                                                                            \
    PK_KERNEL(argmax, T, groups) {                                                                           \
        enum { BLOCK = 4 * PK_VECTOR_BYTES / sizeof(T##_t) };                                                \
        const pk_lines_call held = *call;                                                                    \
        const T##_t flip = held.scale < 0 ? (T##_t)(-1) : 0;                                                 \
        const int64_t whole = held.x_step == sizeof flip ? held.length / BLOCK * BLOCK : 0;                  \
        for (int64_t i = 0; i < held.count; i++) {                                                           \
            const T##_t *x = AT(T, x, i, 0);                                                                 \
            int64_t best = 0;                                                                                \
            T##_t peak = *x ^ flip;                                                                          \
            for (int64_t j = 0; j < whole; j += BLOCK) {                                                     \
                T##_t value = x[j] ^ flip;                                                                   \
                for (int k = 0; k < BLOCK; k++) value = PK_MAX(value, (T##_t)(x[j + k] ^ flip));             \
                if (value >= peak && (held.last || value != peak)) best = j, peak = value;                   \
            }                                                                                                \
            if (whole && held.last) best += BLOCK - 1;                                                       \
            for (int k = 1; whole && k < BLOCK && (T##_t)(x[best] ^ flip) != peak; k++)                      \
                best += held.last ? -1 : 1;                                                                  \
            for (int64_t j = whole; j < held.length; j++) {                                                  \
                const T##_t value = *AT(T, x, i, j) ^ flip;                                                  \
                if (value >= peak && (held.last || value != peak)) best = j, peak = value;                   \
            }                                                                                                \
            ((int64_t *)held.y)[i] = best;                                                                   \
        }                                                                                                    \
    }

// Lines side by side advance together. Otherwise four take turns, which hides the latency of the sums.
#define CUMSUM(T)                                                                                            \
    PK_KERNEL(cumsum, T, groups) {                                                                           \
        const pk_lines_call held = *call;                                                                    \
        const int is_wide =                                                                                  \
            held.count >= GROUP && held.x_stride == sizeof(T##_t) && held.y_stride == sizeof(T##_t);         \
        for (int64_t j = 0; is_wide && j < held.length; j++) {                                               \
            T##_t *x = AT(T, x, 0, j), *y = AT(T, y, 0, j), *before = AT(T, y, 0, PK_MAX(j - 1, 0));         \
            if (j)                                                                                           \
                FOR_GROUPS(held.count, y[k] = before[k] + x[k]);                                             \
            else                                                                                             \
                memcpy(y, x, (size_t)held.count * sizeof *x);                                                \
        }                                                                                                    \
        for (int64_t i = 0; !is_wide && i < held.count; i += 4) {                                            \
            T##_t totals[4] = {0};                                                                           \
            for (int64_t j = 0; j < held.length; j++)                                                        \
                PK_UNROLLED(r, 4) {                                                                          \
                    if (i + r < held.count) *AT(T, y, i + r, j) = totals[r] += *AT(T, x, i + r, j);          \
                }                                                                                            \
        }                                                                                                    \
    }

#define PLUS(a, b) ((a) + (b))
#define TIMES(a, b) ((a) * (b))
#define EXTREMES(T, least, most) REDUCE(min, T, most, PK_MIN) REDUCE(max, T, least, PK_MAX)

// clang-format off
EXTREMES(bool, 0, 1)
EXTREMES(int8, INT8_MIN, INT8_MAX) EXTREMES(uint8, 0, UINT8_MAX)
EXTREMES(int32, INT32_MIN, INT32_MAX) EXTREMES(int64, INT64_MIN, INT64_MAX)
REDUCE(sum, uint32, 0, PLUS) REDUCE(sum, uint64, 0, PLUS)
ARGMAX(int32) ARGMAX(int64)
CUMSUM(f32)
#ifdef PK_ISA_PORTABLE
EXTREMES(int16, INT16_MIN, INT16_MAX) EXTREMES(uint16, 0, UINT16_MAX)
EXTREMES(uint32, 0, UINT32_MAX) EXTREMES(uint64, 0, UINT64_MAX)
REDUCE(prod, uint32, 1, TIMES) REDUCE(prod, uint64, 1, TIMES)
REDUCE(sum, float64, 0, PLUS)
ARGMAX(uint32) ARGMAX(uint64)
CUMSUM(uint32) CUMSUM(uint64) CUMSUM(float64)
#endif
