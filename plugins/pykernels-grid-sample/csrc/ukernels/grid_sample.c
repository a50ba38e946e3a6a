#include "../drivers/grid_sample.h"
#include "pykernels/kernel.h"
#include <math.h>

// A position from -1 to 1 as a pixel coordinate, no further than one pixel outside the image. NaN stays NaN.
PK_INLINE double locate(const pk_grid_sample_call *call, double position, int64_t size) {
    const double span = (double)(size - call->align_corners), origin = call->align_corners ? 0 : -0.5;
    double along = (position + 1) / 2;
    if (call->padding == GRID_REFLECTION) along = fabs(along - 2 * rint(along / 2));
    const double margin = call->padding == GRID_ZEROS, coordinate = origin + along * span;
    const double low = -margin, high = (double)size - 1 + margin;
    const double kept = coordinate < low ? low : coordinate > high ? high : coordinate;
    return call->nearest ? rint(kept) : kept;
}

PK_KERNEL(grid_sample, f32, vector) {
    const int64_t channels = call->channels;
    for (int64_t pixel = 0; pixel < call->pixels; pixel++) {
        const double w = locate(call, call->grid[2 * pixel], call->width);
        const double h = locate(call, call->grid[2 * pixel + 1], call->height);
        const int is_lost = isnan(w + h);
        const float *sources[4];
        float weights[4];
        int taps = 0;
        for (int corner = 0; corner < 4 && !is_lost; corner++) {
            const double row = floor(h) + corner / 2, column = floor(w) + corner % 2;
            weights[taps] = (float)((1 - fabs(h - row)) * (1 - fabs(w - column)));
            if (weights[taps] > 0 && row >= 0 && row < call->height && column >= 0 && column < call->width)
                sources[taps++] = call->x + ((int64_t)row * call->width + (int64_t)column) * channels;
        }
        for (int64_t c = 0; c < channels; c += PK_LANES) {
            vf32 sum = vsplat(is_lost ? NAN : 0);
            for (int tap = 0; tap < taps; tap++)
                sum = vfma(vload_first(PK_f32, sources[tap] + c, channels - c), vsplat(weights[tap]), sum);
            vstore_first(PK_f32, call->y + pixel * channels + c, sum, channels - c);
        }
    }
}
