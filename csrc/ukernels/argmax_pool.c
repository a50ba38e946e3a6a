#include "pykernels/contracts/argmax_pool.h"
#include "pykernels/kernel.h"

// The inputs that one output sees along an axis: from `first`, by the dilation, up to `end`.
typedef struct {
    int64_t first, end;
} span;

PK_INLINE span span_of(const pk_axis *axis, int64_t output) {
    const int64_t start = output * axis->stride - axis->padding;
    const int64_t skipped = start < 0 ? PK_CEIL_DIV(-start, axis->dilation) : 0;
    return (span){start + skipped * axis->dilation,
                  PK_MIN(start + axis->kernel * axis->dilation, axis->input)};
}

PK_INLINE vi32 find_maxima(pk_float type, const pk_window_call *call, const span *seen, const char *x,
                           int64_t count) {
    const pk_axis *depth = &call->depth, *height = &call->height, *width = &call->width;
    vf32 best = {0};
    vi32 found = (vi32){0} - 1;
    for (int64_t d = seen[0].first; d < seen[0].end; d += depth->dilation) {
        for (int64_t h = seen[1].first; h < seen[1].end; h += height->dilation) {
            const char *line = x + d * depth->input_stride + h * height->input_stride;
            for (int64_t w = seen[2].first; w < seen[2].end; w += width->dilation) {
                const vf32 value = vload_first(type, line + w * width->input_stride, count);
                const vi32 wins = (found < 0) | ((best == best) & ~(value <= best));
                best = vselect(wins, value, best);
                found = (wins & (int32_t)((d * height->input + h) * width->input + w)) | (~wins & found);
            }
        }
    }
    return found;
}

PK_INLINE void argmax_pool(pk_float type, const pk_window_call *shared) {
    const pk_window_call held = *shared, *call = &held;
    const vi32 lanes = vlane_numbers(), paired = lanes / 2 + lanes % 2 * PK_LANES;
    for (int64_t row = call->row_begin; row < call->row_end; row++) {
        char *y = call->y + call->slice * call->depth.output_stride + row * call->height.output_stride;
        for (int64_t column = 0; column < call->width.output; column++, y += call->width.output_stride) {
            const span seen[] = {span_of(&call->depth, call->slice), span_of(&call->height, row),
                                 span_of(&call->width, column)};
            for (int64_t channel = 0; channel < call->channels; channel += PK_LANES) {
                const int64_t count = call->channels - channel;
                const vi32 found = find_maxima(type, call, seen, call->x + channel * type, count);
                PK_UNROLLED(half, 2) // each number beside its sign makes an int64
                    vstore_first(PK_f32, y + channel * 8 + half * PK_VECTOR_BYTES,
                                 vshuffle((vf32)found, (vf32)(found >> 31), paired + half * PK_LANES / 2),
                                 2 * count - half * PK_LANES);
            }
        }
    }
}

PK_KERNEL(argmax_pool, f32, any) { argmax_pool(PK_f32, call); }
PK_KERNEL(argmax_pool, f16, any) { argmax_pool(PK_f16, call); }
