#include "bilinear.h"

static void multiply(const pk_bilinear_args *args, const pk_context *context, int64_t count, int64_t panel) {
    pk_gemm_call call = {
        .rows = count, .columns = args->direct.panel_columns, .taps = 1, .depth = args->depth};
    call.a_stride = args->input_tile_stride, call.c_stride = args->product_tile_stride;
    call.initial = PK_AT(context, args->zeros);
    call.low = -__builtin_inff(), call.high = __builtin_inff();
    call.prefetch_step =
        PK_CEIL_DIV(args->direct.call.prefetch_step, PK_CEIL_DIV(count, args->direct.tile_rows));
    for (int64_t p = 0; p < args->positions; p++) {
        call.a = context->scratch + p * args->input_position_stride;
        call.c = context->scratch + args->product_offset + p * args->product_position_stride;
        call.weights = PK_AT(context, args->weights) + (panel * args->positions + p) * args->weight_bytes;
        const int wraps = panel + 1 == args->panels && p + 1 == args->positions;
        call.prefetch = wraps ? PK_AT(context, args->weights) : call.weights + args->weight_bytes;
        args->product(&call);
    }
}

void pk_bilinear_run(const pk_bilinear_args *args, const pk_context *context, int64_t begin, int64_t end,
                     pk_transform inputs, pk_transform outputs) {
    for (int64_t unit = begin; unit < end; unit++) {
        const int64_t block = unit / args->panels, panel = unit % args->panels;
        const int64_t first = args->tiles * block / args->blocks,
                      count = args->tiles * (block + 1) / args->blocks - first;
        if (!panel || (unit == begin && !context->continues)) inputs(args, context, first, count, panel);
        multiply(args, context, count, panel);
        outputs(args, context, first, count, panel);
    }
}

void pk_bilinear_redo(const pk_bilinear_args *args, const pk_context *context, int64_t row, int64_t rows,
                      int64_t panel, int64_t panels) {
    pk_context own = *context;
    own.scratch += args->direct_offset;
    pk_gemm_block(&args->direct, &own, 0, row, row + rows, panel, panel + panels);
}

PK_DRIVER(bilinear_weights) {
    pk_winograd_call call = {.channels = args->bytes / 4, .row_end = args->side, .column_end = args->side};
    call.row_stride = args->side * args->bytes, call.pixel_stride = args->bytes,
    call.position_stride = args->position_bytes;
    for (int64_t panel = begin; panel < end; panel++) {
        call.pixels = PK_AT(context, args->taps) + panel * args->side * call.row_stride;
        call.positions =
            PK_AT(context, args->positions) + panel * args->position_count * args->position_bytes;
        args->kernel(&call);
    }
}
