// Copies of one run of bytes, specialized by length outside the loop that makes them.
#pragma once
#include "pykernels/kernel.h"

enum { RUN_VECTORS = 0, RUN_LIBRARY = -1, RUN_LIBRARY_BYTES = 512 };

// `piece` is a power of two that equals `bytes` if `exact`, and otherwise exceeds half of it.
PK_INLINE void copy_run(int piece, int exact, char *y, const char *x, int64_t bytes) {
    if (piece == RUN_LIBRARY) {
        memcpy(y, x, (size_t)bytes);
    } else if (piece == RUN_VECTORS) {
        const int64_t last = bytes - PK_VECTOR_BYTES;
        for (int64_t i = 0; i < last; i += PK_VECTOR_BYTES) {
            vf32 part = vload(PK_f32, x + i);
            __asm__("" : "+r"(y)); // keeps the compiler from calling memcpy
            vstore(PK_f32, y + i, part);
        }
        vstore(PK_f32, y + last, vload(PK_f32, x + last));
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
    if ((bytes) >= RUN_LIBRARY_BYTES) RUN_CALL(RUN_LIBRARY, __VA_ARGS__); \
    else if ((bytes) >= 128) RUN_CALL(RUN_VECTORS, __VA_ARGS__); \
    RUN_PIECE(64, bytes, __VA_ARGS__) RUN_PIECE(32, bytes, __VA_ARGS__) RUN_PIECE(16, bytes, __VA_ARGS__) \
    RUN_PIECE(8, bytes, __VA_ARGS__) RUN_PIECE(4, bytes, __VA_ARGS__) RUN_PIECE(2, bytes, __VA_ARGS__) \
    RUN_PIECE(1, bytes, __VA_ARGS__)
// clang-format on
#define RUN_CALL(piece, body, ...) body(piece, 0, __VA_ARGS__)
