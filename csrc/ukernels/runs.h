// Copies of one run of bytes, specialized by length outside the loop that makes them.
#pragma once
#include "pykernels/kernel.h"

enum { RUN_LINES = 0, RUN_LONG = -1, RUN_LONG_BYTES = 8192, RUN_GROUP_BYTES = 128 };

PK_INLINE void copy_group(char *y, const char *x, const char *next, int64_t at) {
    vf32 parts[RUN_GROUP_BYTES / PK_VECTOR_BYTES];
    PK_UNROLLED(v, RUN_GROUP_BYTES / PK_VECTOR_BYTES) parts[v] = vload(PK_f32, x + at + v * PK_VECTOR_BYTES);
    if (next)
        PK_UNROLLED(line, RUN_GROUP_BYTES / 64) __builtin_prefetch(next + at + 64 * line);
    PK_UNROLLED(v, RUN_GROUP_BYTES / PK_VECTOR_BYTES) vstore(PK_f32, y + at + v * PK_VECTOR_BYTES, parts[v]);
}

// Bytes from `begin` to `end`, of which there is at least a group.
PK_INLINE void copy_groups(char *y, const char *x, int64_t begin, int64_t end, const char *next) {
    for (; begin < end; begin += RUN_GROUP_BYTES)
        copy_group(y, x, next, PK_MIN(begin, end - RUN_GROUP_BYTES));
}

// `piece` is a power of two that equals `bytes` if `exact`, and otherwise exceeds half of it.
// `next` is a guess at the following run, which the hardware's prefetcher would find late.
PK_INLINE void copy_run(int piece, int exact, char *y, const char *x, int64_t bytes, const char *next) {
    if (piece == RUN_LONG) {
        copy_group(y, x, 0, 0);
        copy_groups(y, x, (int64_t)(-(uintptr_t)y % 64), bytes, 0);
    } else if (piece == RUN_LINES) {
        copy_groups(y, x, 0, bytes, next);
    } else {
        memcpy(y, x, (size_t)piece);
        if (!exact) memcpy(y + bytes - piece, x + bytes - piece, (size_t)piece);
    }
}

// Calls body(piece, exact, ...) with the constants that suit runs of `bytes` bytes.
#define RUN_PIECE(piece, bytes, body, ...)                                                                   \
    else if ((bytes) == piece) body(piece, 1, __VA_ARGS__);                                                  \
    else if (piece > 1 && (bytes) > piece) body(piece, 0, __VA_ARGS__);
// clang-format off
#define WITH_RUN_LENGTH(bytes, ...) \
    if ((bytes) >= RUN_LONG_BYTES) RUN_CALL(RUN_LONG, __VA_ARGS__); \
    else if ((bytes) >= RUN_GROUP_BYTES) RUN_CALL(RUN_LINES, __VA_ARGS__); \
    RUN_PIECE(64, bytes, __VA_ARGS__) RUN_PIECE(32, bytes, __VA_ARGS__) RUN_PIECE(16, bytes, __VA_ARGS__) \
    RUN_PIECE(8, bytes, __VA_ARGS__) RUN_PIECE(4, bytes, __VA_ARGS__) RUN_PIECE(2, bytes, __VA_ARGS__) \
    RUN_PIECE(1, bytes, __VA_ARGS__)
// clang-format on
#define RUN_CALL(piece, body, ...) body(piece, 0, __VA_ARGS__)
