#include "resample.h"

PK_DRIVER(resample) {
    pk_resample_call call = args->call;
    call.scratch = context->scratch;
    for (int64_t image = begin / args->rows; image * args->rows < end; image++) {
        call.row_begin = PK_MAX(begin - image * args->rows, 0);
        call.row_end = PK_MIN(end - image * args->rows, args->rows);
        call.x = PK_AT(context, args->x) + image * args->x_image_stride;
        call.y = PK_AT(context, args->y) + image * args->y_image_stride;
        args->kernel(&call);
    }
}
