#include "lines.h"

PK_DRIVER(lines) {
    pk_lines_call call = args->call;
    const int64_t per_block = PK_CEIL_DIV(call.count, args->unit_count);
    for (int64_t unit = begin, units; unit < end; unit += units) {
        int64_t block = unit / per_block, line = unit % per_block * args->unit_count;
        units = PK_MIN(per_block - unit % per_block, end - unit);
        call.count = PK_MIN(units * args->unit_count, args->call.count - line);
        call.x = PK_AT(context, args->x) + block * args->x_block_stride + line * call.x_stride;
        call.y = PK_AT(context, args->y) + block * args->y_block_stride + line * call.y_stride;
        args->kernel(&call);
    }
}
