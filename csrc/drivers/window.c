#include "window.h"
#include "pykernels/float_mode.h"

PK_DRIVER(window) {
    const uint64_t mode = pk_flush_subnormals_if(args->weight_bytes != 0);
    pk_window_call call = args->call;
    const int64_t down = PK_CEIL_DIV(call.height.output, args->unit_rows);
    for (int64_t unit = begin, count; unit < end; unit += count) {
        int64_t plane = unit / down, image = plane / call.depth.output % args->images;
        int64_t channel = plane / call.depth.output / args->images * args->unit_channels;
        count = PK_MIN(down - unit % down, end - unit);
        // An activation follows every few rows, while they are still in cache.
        if (args->activation.kernel) count = PK_MIN(count, PK_CEIL_DIV(2, args->unit_rows));
        call.slice = plane % call.depth.output;
        call.row_begin = unit % down * args->unit_rows;
        call.row_end = PK_MIN(call.row_begin + count * args->unit_rows, call.height.output);
        call.channels = PK_MIN(args->unit_channels, args->call.channels - channel);
        call.x = PK_AT(context, args->x) + image * args->x_image_stride + channel * args->x_bytes;
        call.y = PK_AT(context, args->y) + image * args->y_image_stride + channel * args->y_bytes;
        if (args->weight_bytes) call.weights = PK_AT(context, args->weights) + channel * args->weight_bytes;
        args->kernel(&call);
        char *first =
            call.y + call.slice * call.depth.output_stride + call.row_begin * call.height.output_stride;
        pk_activate(&args->activation, (pk_block){first, call.width.output_stride, args->y_bytes},
                    (call.row_end - call.row_begin) * call.width.output, call.channels);
    }
    pk_set_float_mode(mode);
}
