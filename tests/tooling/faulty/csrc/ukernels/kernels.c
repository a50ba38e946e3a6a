#include "pykernels/contracts/stream.h"
#include "pykernels/contracts/window.h"
#include "pykernels/kernel.h"

PK_KERNEL(stream, read, wrong, priority = -1) { *call->sum = 0; }

// The result is right, but it reads one word too far.
PK_KERNEL(stream, read, greedy, priority = -1) {
    const volatile uint32_t *x = (const uint32_t *)call->x;
    *call->sum = 0;
    for (int64_t i = 0; i <= call->bytes / 4; i++)
        *call->sum += x[i] * (uint32_t)call->rounds * (i < call->bytes / 4);
}

PK_KERNEL(stream, read, endless, priority = -1) {
    for (;;) *(volatile uint32_t *)call->sum = 0;
}

// Its packer puts the scales before the biases.
PK_KERNEL(depthwise, f32, swapped, priority = 1, kernel_height = 1, kernel_width = 1, stride_height = 1,
          stride_width = 1, dilated = 0, volumetric = 0) {
    const pk_axis *height = &call->height, *width = &call->width;
    for (int64_t row = call->row_begin; row < call->row_end; row++)
        for (int64_t column = 0; column < width->output; column++)
            for (int64_t c = 0; c < call->channels; c += PK_LANES) {
                const char *weights = call->weights + 8 * c;
                vf32 x = vload_first(
                    PK_f32, call->x + row * height->input_stride + column * width->input_stride + 4 * c,
                    call->channels - c);
                vf32 y = vfma(x, vload(PK_f32, weights), vload(PK_f32, weights + PK_VECTOR_BYTES));
                vstore_first(PK_f32,
                             call->y + row * height->output_stride + column * width->output_stride + 4 * c,
                             vclamp(y, vsplat(call->low), vsplat(call->high)), call->channels - c);
            }
}
