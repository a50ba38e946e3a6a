#include "pykernels/contracts/join.h"
#include "pykernels/contracts/move.h"
#include "pykernels/simd/bytes.h"
#include "runs.h"

PK_INLINE void copy_runs(int piece, int exact, const pk_move_call *call) {
    for (int64_t row = 0; row < call->rows; row++) {
        const char *x = call->x + row * call->x_row;
        char *y = call->y + row * call->y_row;
        int64_t left = call->columns;
        for (; exact && left >= 4; left -= 4, x += 4 * call->x_column, y += 4 * call->y_column)
            PK_UNROLLED(i, 4)
                copy_run(piece, exact, y + i * call->y_column, x + i * call->x_column, piece, 0);
        for (; left; left--, x += call->x_column, y += call->y_column)
            copy_run(piece, exact, y, x, call->bytes, x + (call->columns > 1 ? call->x_column : call->x_row));
    }
}

PK_KERNEL(move, any, runs) {
    pk_move_call held = *call;
    if (held.x_column == held.bytes && held.y_column == held.bytes)
        held.bytes *= held.columns, held.columns = 1;
    const int64_t few = held.bytes < RUN_GROUP_BYTES ? 8 : 2;
    if (held.columns < few && held.columns < held.rows) { // the longer loop goes inside
        const int64_t columns = held.columns;
        held.columns = held.rows, held.x_column = call->x_row, held.y_column = call->y_row;
        held.rows = columns, held.x_row = call->x_column, held.y_row = call->y_column;
    }
    WITH_RUN_LENGTH(held.bytes, copy_runs, &held)
}

PK_INLINE void fill(int size, const pk_move_call *call) {
    typedef uint64_t vwords __attribute__((vector_size(PK_VECTOR_BYTES)));
    const int64_t bytes = call->columns * size;
    for (int64_t row = 0; row < call->rows; row++) {
        uint64_t element = 0;
        memcpy(&element, call->x + row * call->x_row, (size_t)size);
        element *= UINT64_MAX / (UINT64_MAX >> (64 - 8 * size));
        const vbytes repeated = (vbytes)((vwords){0} + element);
        char *y = call->y + row * call->y_row;
        for (int64_t i = 0; i + PK_VECTOR_BYTES < bytes; i += PK_VECTOR_BYTES)
            vstore(PK_f32, y + i, (vf32)repeated);
        if (bytes >= PK_VECTOR_BYTES)
            vstore(PK_f32, y + bytes - PK_VECTOR_BYTES, (vf32)repeated);
        else
            vstore_raw(size, y, repeated, bytes);
    }
}

PK_KERNEL(move, fill, vector) {
    const pk_move_call held = *call;
    PK_UNROLLED(level, 4)
        if (held.bytes == 1 << level) fill(1 << level, &held);
}

PK_KERNEL(join, any, runs) {
    for (int64_t row = 0; row < call->rows; row++) {
        char *y = call->y + row * call->y_row;
        for (int64_t i = 0; i < call->part_count; y += call->bytes[i++])
            copy_groups(y, call->x[i] + row * call->x_rows[i], 0, call->bytes[i], 0);
    }
}
