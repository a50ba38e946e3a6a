#include "grid_sample.h"

PK_DRIVER(grid_sample) {
    pk_grid_sample_call call = args->call;
    for (int64_t pixel = begin; pixel < end; pixel += call.pixels) {
        const int64_t image = pixel / args->call.pixels;
        call.pixels = PK_MIN(end, (image + 1) * args->call.pixels) - pixel;
        call.x = (const float *)PK_AT(context, args->x) + image * call.height * call.width * call.channels;
        call.grid = (const float *)PK_AT(context, args->grid) + 2 * pixel;
        call.y = (float *)PK_AT(context, args->y) + pixel * call.channels;
        args->kernel(&call);
    }
}
