#include "encode.h"

PK_DRIVER(encode) {
    pk_encode_call call = args->call;
    char *y = PK_AT(context, args->y), *bounds = PK_AT(context, args->bounds);
    pk_code_range *ranges = (pk_code_range *)PK_AT(context, args->ranges);
    const int64_t part_bytes = 2 * sizeof(float);
    for (int64_t unit = begin; unit < end; unit++) {
        const int64_t group = unit / args->parts, part = unit % args->parts;
        const int64_t row = part * args->call.rows / args->parts, overall_row = group * args->call.rows + row;
        call.rows = (part + 1) * args->call.rows / args->parts - row;
        call.x = PK_AT(context, args->x) + group * args->x_group_stride + row * call.x_stride;
        call.y = y ? y + overall_row * call.y_stride : bounds + unit * part_bytes;
        if (ranges) call.ranges = ranges + overall_row;
        if (bounds)
            call.bounds = bounds + group * args->parts * part_bytes, call.bound_count = 2 * args->parts;
        args->kernel(&call);
    }
}
