#include "wide_rows.h"
#include "activation.h"
#include <math.h>

enum { LEAST_LARGE = 8 };

// Whether the row is too large to encode, or a few of its values are some 4,000 times the rest.
static int is_wide(const pk_wide_rows_args *args, const float *x, const char *codes) {
    float largest = 0;
    for (int64_t span = 0; span < args->spans; span++) {
        const float anchor = *(const float *)(codes + span * args->code_bytes + args->anchor_offset);
        if (isnan(anchor)) {
            for (int64_t i = 0; i < args->depth; i++)
                if (isnan(x[i])) return 0; // every output is NaN, and rightly so
            return 1;
        }
        largest = PK_MAX(largest, anchor);
    }
    const float limit = largest * 0x1p-29f; // an anchor is about 2^17 times its span's peak
    const int64_t enough = PK_MAX(args->depth / 8, LEAST_LARGE);
    int64_t large = 0, nonzero = 0;
    for (int64_t i = 0; i < args->depth && large < enough; i++) {
        large += fabsf(x[i]) > limit;
        nonzero += x[i] != 0;
    }
    return large < nonzero && large < PK_MAX(nonzero / 8, LEAST_LARGE);
}

// Adds the products of the row and one panel to `sums`.
static void add_panel(const pk_wide_rows_args *args, const float *x, const char *weights, double *sums) {
    const int64_t width = args->panel_columns, per_word = 32 / args->bits;
    const int mask = (1 << args->bits) - 1, middle = 1 << (args->bits - 1);
    for (int64_t first = 0; first < args->depth; first += args->span_length, weights += args->weight_bytes) {
        const uint8_t *zero_points = (const uint8_t *)weights;
        const uint32_t *words = (const uint32_t *)(weights + args->zero_point_bytes);
        const float *scales = (const float *)(words + args->span_words * width);
        for (int64_t i = 0; i < PK_MIN(args->span_length, args->depth - first); i++) {
            const uint32_t *word = words + i / per_word * width;
            const int64_t shift = i % 4 * 8 + i % per_word / 4 * args->bits;
            for (int64_t j = 0; j < width; j++) {
                const int code = (int)(word[j] >> shift) & mask;
                const int zero_point = args->zero_point_bytes ? zero_points[j] : middle;
                sums[j] += (double)x[first + i] * ((float)(code - zero_point) * scales[j]);
            }
        }
    }
}

PK_DRIVER(wide_rows) {
    const float *bias = (const float *)PK_AT(context, args->bias);
    const char *residual = PK_AT(context, args->residual);
    double *sums = (double *)context->scratch;
    for (int64_t row = begin; row < end; row++) {
        const float *x = (const float *)(PK_AT(context, args->x) + row * args->x_stride);
        if (!is_wide(args, x, PK_AT(context, args->codes) + row * args->spans * args->code_bytes)) continue;
        float *y = (float *)(PK_AT(context, args->y) + row * args->y_stride);
        const char *panel = PK_AT(context, args->panels);
        for (int64_t first = 0; first < args->columns; first += args->panel_columns) {
            for (int64_t j = 0; j < args->panel_columns; j++) sums[j] = bias[first + j];
            add_panel(args, x, panel, sums);
            panel += args->spans * args->weight_bytes;
            for (int64_t j = first; j < PK_MIN(first + args->panel_columns, args->columns); j++) {
                float sum = (float)sums[j - first];
                if (residual) sum += ((const float *)(residual + row * args->residual_stride))[j];
                y[j] = sum < args->low ? args->low : sum > args->high ? args->high : sum;
            }
        }
        pk_activate(&args->activation, (pk_block){(char *)y, args->y_stride, sizeof(float)}, 1,
                    args->columns);
    }
}
