// A 7x7 depthwise convolution at stride 1, as in ConvNeXt. The general kernel loads an input again for each
// tap. This one holds a row of taps and a row of sums in registers, and loads each input once per row.
#include "pykernels/contracts/window.h"
#include "pykernels/kernel.h"

#define SIZE 7
enum { MOST_COLUMNS = 14, BAND = 7 };

// Computes `columns` outputs from (row, column), for the vector of channels that starts at `channel`.
// Bit j of `live` is set if the tile's input column j lies in the image.
PK_INLINE void tile(int columns, const pk_window_call *call, int64_t row, int64_t column, uint32_t live,
                    int64_t channel, int64_t count) {
    const pk_axis *height = &call->height, *width = &call->width;
    const float *weights = (const float *)call->weights + channel * (1 + SIZE * SIZE);
    const int64_t top = row - height->padding;
    vf32 sums[MOST_COLUMNS], taps[SIZE];
    PK_UNROLLED(c, columns) sums[c] = vload(PK_f32, weights);
    for (int64_t i = PK_MAX(-top, 0); i < PK_MIN(height->input - top, SIZE); i++) {
        const char *pixel = call->x + (top + i) * height->input_stride +
                            (column - width->padding) * width->input_stride + channel * PK_f32;
        PK_UNROLLED(t, SIZE) taps[t] = vload(PK_f32, weights + (1 + i * SIZE + t) * PK_LANES);
        PK_UNROLLED(j, columns + SIZE - 1) {
            if (__builtin_expect(live >> j & 1, 1)) {
                const vf32 x = vload_first(PK_f32, pixel, count);
                PK_UNROLLED(t, SIZE) {
                    if (j >= t && j - t < columns) sums[j - t] = vfma(x, taps[t], sums[j - t]);
                }
            }
            pixel += width->input_stride;
            __asm__("" : "+r"(pixel)); // or the compiler keeps every address on the stack
        }
    }
    char *y = call->y + row * height->output_stride + column * width->output_stride + channel * PK_f32;
    PK_UNROLLED(c, columns) {
        if (column + c >= width->output) break;
        vstore_first(PK_f32, y + c * width->output_stride,
                     vclamp(sums[c], vsplat(call->low), vsplat(call->high)), count);
    }
}

// Rows are the inner loop, so that one vector's taps and the rows that tiles share stay in L1.
PK_INLINE void convolve(int columns, const pk_window_call *shared) {
    const pk_window_call call = *shared; // stores could alias *shared
    for (int64_t column = 0; column < call.width.output; column += columns) {
        uint32_t live = 0;
        for (int j = 0; j < columns + SIZE - 1; j++)
            live |= (uint32_t)((uint64_t)(column + j - call.width.padding) < (uint64_t)call.width.input) << j;
        for (int64_t first = call.row_begin; first < call.row_end; first += BAND)
            for (int64_t channel = 0; channel < call.channels; channel += PK_LANES)
                for (int64_t row = first; row < PK_MIN(first + BAND, call.row_end); row++) {
                    if (channel + PK_LANES <= call.channels)
                        tile(columns, &call, row, column, live, channel, PK_LANES);
                    else
                        tile(columns, &call, row, column, live, channel, call.channels - channel);
                }
    }
}

// The traits confine a variant to its geometry. The contract's cost model reads `columns`.
#define VARIANT(width)                                                                                       \
    PK_KERNEL(depthwise, f32, 7x7s1w##width, rows = 1, columns = width, kernel_height = SIZE,                \
              kernel_width = SIZE, stride_height = 1, stride_width = 1, dilated = 0, volumetric = 0) {       \
        convolve(width, call);                                                                               \
    }

VARIANT(7)
#if PK_REGISTERS >= 32
VARIANT(14)
#endif
