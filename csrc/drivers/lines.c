#include "lines.h"
#include "pykernels/float_mode.h"

PK_DRIVER(lines) {
    const uint64_t mode = pk_flush_subnormals_if(args->flushes);
    pk_lines_call call = args->call;
    call.weight = PK_AT(context, args->weight), call.bias = PK_AT(context, args->bias);
    const int64_t per_segment = PK_CEIL_DIV(call.count, args->unit_count);
    for (int64_t unit = begin, units; unit < end; unit += units) {
        const int64_t block = unit / per_segment / args->segments,
                      segment = unit / per_segment % args->segments;
        const int64_t line = unit % per_segment * args->unit_count, start = segment * args->segment_length;
        units = PK_MIN(per_segment - unit % per_segment, end - unit);
        call.count = PK_MIN(units * args->unit_count, args->call.count - line);
        call.length = PK_MIN(args->segment_length, args->call.length - start);
        call.x = PK_AT(context, args->x) + block * args->x_block_stride + line * call.x_stride +
                 start * call.x_step;
        call.y = PK_AT(context, args->y) + block * args->y_block_stride + line * call.y_stride +
                 segment * args->y_segment_stride;
        args->kernel(&call);
    }
    pk_set_float_mode(mode);
}
