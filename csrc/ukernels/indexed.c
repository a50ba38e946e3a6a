#include "pykernels/contracts/move.h"
#include "runs.h"

PK_INLINE int64_t read_index(int is_wide, const char *p) {
    return is_wide ? *(const int64_t *)p : *(const int32_t *)p;
}

// Adds where the index at `p` points to `offset`, or records a fault and returns 0.
PK_INLINE int follow(const pk_move_call *call, int is_wide, const char *p, int64_t size, int64_t stride,
                     int64_t *offset) {
    const int64_t given = read_index(is_wide, p);
    int64_t index = given;
    if (__builtin_expect((uint64_t)index >= (uint64_t)size, 0)) {
        index = (int64_t)((uint64_t)given + (uint64_t)size);
        if (given >= 0 || index < 0) {
            call->fault[0] = 1, call->fault[1] = given;
            return 0;
        }
    }
    *offset += index * stride;
    return 1;
}

PK_INLINE void copy_indexed(int piece, int exact, int scatters, const pk_move_call *call) {
    const pk_lookup *lookup = call->lookup;
    const int64_t count = lookup->count, size = lookup->sizes[0], stride = lookup->strides[0];
    const int is_wide = lookup->bytes == 8;
    for (int64_t row = 0; row < call->rows; row++) {
        const char *x = call->x + row * call->x_row, *indices = call->indices + row * call->index_row;
        char *y = call->y + row * call->y_row;
        for (int64_t left = call->columns; left; left--) {
            int64_t offset = 0;
            int is_valid = follow(call, is_wide, indices, size, stride, &offset);
            for (int64_t i = 1; __builtin_expect(i < count, 0); i++)
                is_valid &= follow(call, is_wide, indices + i * lookup->spacing, lookup->sizes[i],
                                   lookup->strides[i], &offset);
            const char *next = x + call->x_column;
            if (piece == RUN_LINES && !scatters && left > 1)
                next += (uint64_t)read_index(is_wide, indices + call->index_column) * (uint64_t)stride;
            if (is_valid)
                copy_run(piece, exact, scatters ? y + offset : y, scatters ? x : x + offset, call->bytes,
                         next);
            x += call->x_column, y += call->y_column, indices += call->index_column;
        }
    }
}

// Single elements by one coordinate, for which the general loop has too much to keep in registers.
PK_INLINE void gather_elements(int size, int is_wide, const pk_move_call *call) {
    const int64_t count = call->lookup->sizes[0], stride = call->lookup->strides[0];
    for (int64_t row = 0; row < call->rows; row++) {
        const char *x = call->x + row * call->x_row, *indices = call->indices + row * call->index_row;
        char *y = call->y + row * call->y_row;
        for (int64_t left = call->columns; left; left--) {
            int64_t offset = 0;
            if (follow(call, is_wide, indices, count, stride, &offset)) memcpy(y, x + offset, (size_t)size);
            x += call->x_column, y += call->y_column, indices += call->index_column;
        }
    }
}

PK_KERNEL(move, gather, runs) {
    const pk_move_call held = *call;
    PK_UNROLLED(variant, 8) {
        const int size = 1 << variant / 2, is_wide = variant % 2;
        if (held.bytes != size || held.lookup->count != 1 || (held.lookup->bytes == 8) != is_wide) continue;
        gather_elements(size, is_wide, &held);
        return;
    }
    WITH_RUN_LENGTH(held.bytes, copy_indexed, 0, &held)
}

PK_KERNEL(move, scatter, runs) {
    const pk_move_call held = *call;
    WITH_RUN_LENGTH(held.bytes, copy_indexed, 1, &held)
}
