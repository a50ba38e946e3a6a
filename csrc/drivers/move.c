#include "move.h"

enum { CACHE_LINE = 64 };

PK_DRIVER(move) {
    const char *x = PK_AT(context, args->x);
    char *y = PK_AT(context, args->y);
    int64_t index[PK_MOVE_RANK];
    for (int64_t i = 0, rest = begin; i < args->rank; i++) {
        const pk_move_loop *loop = &args->loops[i];
        index[i] = rest % loop->count, rest /= loop->count;
        x += index[i] * loop->x_step, y += index[i] * loop->y_step;
    }
    pk_move_call call = args->call;
    for (int64_t unit = begin; unit < end; unit++) {
        const int64_t cut = index[args->column_loop] * args->call.columns;
        const int64_t shift = args->aligns ? (int64_t)((uintptr_t)y % CACHE_LINE) / call.bytes : 0;
        const int64_t column = PK_MAX(cut - shift, 0);
        call.rows = PK_MIN(args->call.rows, args->rows - index[args->row_loop] * args->call.rows);
        call.columns = PK_MIN(cut - shift + args->call.columns, args->columns) - column;
        call.x = x + (column - cut) * call.x_column, call.y = y + (column - cut) * call.y_column;
        if (call.columns > 0) args->kernel(&call);
        for (int64_t i = 0; i < args->rank; i++) {
            const pk_move_loop *loop = &args->loops[i];
            x += loop->x_step, y += loop->y_step;
            if (++index[i] < loop->count) break;
            x -= loop->count * loop->x_step, y -= loop->count * loop->y_step, index[i] = 0;
        }
    }
}
