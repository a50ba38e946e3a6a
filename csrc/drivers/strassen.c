// One level of Strassen's method. A tile is two rows; its inputs are their two halves of depth, and its
// outputs their parts of two neighbouring panels. The caller computes any odd row or panel.
#include "bilinear.h"

enum { MAX_BLOCK = 64 };

static void transform_inputs(const pk_bilinear_args *args, const pk_context *context, int64_t first,
                             int64_t count, int64_t panel) {
    (void)panel;
    pk_winograd_call call = {.channels = args->depth, .position_stride = args->input_position_stride};
    call.row_stride = args->direct.call.a_stride, call.pixel_stride = 4 * args->depth;
    for (int64_t t = 0; t < count; t++) {
        call.pixels = PK_AT(context, args->direct.a) + 2 * (first + t) * call.row_stride;
        call.positions = context->scratch + t * args->input_tile_stride;
        args->input(&call);
    }
}

static void transform_outputs(const pk_bilinear_args *args, const pk_context *context, int64_t first,
                              int64_t count, int64_t panel) {
    const pk_gemm_args *direct = &args->direct;
    const int64_t width = direct->panel_columns, offset = 8 * panel * width;
    const char *residual = PK_AT(context, direct->residual);
    char *corner = PK_AT(context, direct->c) + 2 * first * direct->call.c_stride + offset;
    int32_t rejected[MAX_BLOCK];
    pk_winograd_call call = {.channels = width, .position_stride = args->product_position_stride};
    call.row_stride = direct->call.c_stride, call.residual_row_stride = direct->call.residual_stride;
    call.pixel_stride = call.residual_pixel_stride = 4 * width;
    call.bias = PK_AT(context, direct->bias) + offset;
    call.low = direct->call.low, call.high = direct->call.high;
    for (int64_t t = 0; t < count; t++) {
        call.pixels = corner + 2 * t * call.row_stride;
        call.residual = residual ? residual + 2 * (first + t) * call.residual_row_stride + offset : 0;
        call.positions = context->scratch + args->product_offset + t * args->product_tile_stride;
        call.rejected = &rejected[t];
        args->output(&call);
    }
    pk_activate(&direct->activation, (pk_block){corner, call.row_stride, 4}, 2 * count, 2 * width);
    for (int64_t t = 0, run; t < count; t += run) {
        for (run = 1; t + run < count && rejected[t + run] == rejected[t];) run++;
        if (rejected[t]) pk_bilinear_redo(args, context, 2 * (first + t), 2 * run, 2 * panel, 2);
    }
}

PK_DRIVER(strassen) { pk_bilinear_run(args, context, begin, end, transform_inputs, transform_outputs); }
