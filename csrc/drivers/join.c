#include "join.h"

PK_DRIVER(join) {
    pk_join_call call = args->call;
    call.rows = end - begin, call.y = PK_AT(context, args->y) + begin * call.y_row;
    for (int64_t i = 0; i < call.part_count; i++)
        call.x[i] = PK_AT(context, args->x[i]) + begin * call.x_rows[i];
    args->kernel(&call);
}
