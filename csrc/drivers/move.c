#include "move.h"

enum { CACHE_LINE = 64 };

typedef struct {
    char *x, *y, *indices;
} corner;

static void advance(corner *at, const pk_move_loop *loop, int64_t steps) {
    at->x += steps * loop->x_step, at->y += steps * loop->y_step, at->indices += steps * loop->index_step;
}

PK_DRIVER(move) {
    corner at = {PK_AT(context, args->x), PK_AT(context, args->y), PK_AT(context, args->indices)};
    int64_t counters[PK_MOVE_RANK];
    for (int64_t i = 0, rest = begin; i < args->rank; i++) {
        counters[i] = rest % args->loops[i].count, rest /= args->loops[i].count;
        advance(&at, &args->loops[i], counters[i]);
    }
    pk_move_call call = args->call;
    call.fault = (int64_t *)PK_AT(context, args->fault);
    for (int64_t unit = begin; unit < end; unit++) {
        const int64_t cut = counters[args->column_loop] * args->call.columns;
        const int64_t shift = call.streams ? (int64_t)((uintptr_t)at.y % CACHE_LINE) / call.bytes : 0;
        const int64_t column = PK_MAX(cut - shift, 0);
        call.rows = PK_MIN(args->call.rows, args->rows - counters[args->row_loop] * args->call.rows);
        call.columns = PK_MIN(cut - shift + args->call.columns, args->columns) - column;
        call.x = at.x + (column - cut) * call.x_column, call.y = at.y + (column - cut) * call.y_column;
        call.indices = at.indices;
        if (call.columns > 0) args->kernel(&call);
        for (int64_t i = 0; i < args->rank; i++) {
            advance(&at, &args->loops[i], 1);
            if (++counters[i] < args->loops[i].count) break;
            advance(&at, &args->loops[i], -counters[i]);
            counters[i] = 0;
        }
    }
}
