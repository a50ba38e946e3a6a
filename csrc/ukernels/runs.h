// Copies of one run of bytes, specialized by length outside the loop that makes them.
#pragma once
#include "pykernels/kernel.h"

enum { RUN_LINES = 0, RUN_LONG = -1, RUN_LONG_BYTES = 4096, RUN_GROUP_BYTES = 128 };

PK_INLINE void copy_group(char *y, const char *x) {
    vf32 parts[RUN_GROUP_BYTES / PK_VECTOR_BYTES];
    PK_UNROLLED(v, RUN_GROUP_BYTES / PK_VECTOR_BYTES) parts[v] = vload(PK_f32, x + v * PK_VECTOR_BYTES);
    PK_UNROLLED(v, RUN_GROUP_BYTES / PK_VECTOR_BYTES) vstore(PK_f32, y + v * PK_VECTOR_BYTES, parts[v]);
}

// `piece` is a power of two that equals `bytes` if `exact`, and otherwise exceeds half of it.
// `next` is a guess at the following run, which the hardware's prefetcher would find late.
PK_INLINE void copy_run(int piece, int exact, char *y, const char *x, int64_t bytes, const char *next) {
    if (piece == RUN_LONG || piece == RUN_LINES) {
        const int64_t last = bytes - RUN_GROUP_BYTES;
        int64_t i = 0;
        if (piece == RUN_LONG) copy_group(y, x), i = (int64_t)(-(uintptr_t)y % 64);
        for (; i < last; i += RUN_GROUP_BYTES) {
            if (piece == RUN_LINES) __builtin_prefetch(next + i), __builtin_prefetch(next + i + 64);
            copy_group(y + i, x + i);
        }
        if (piece == RUN_LINES) __builtin_prefetch(next + last), __builtin_prefetch(next + last + 64);
        copy_group(y + last, x + last);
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
