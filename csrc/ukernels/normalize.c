// Layer and RMS normalization.
#include "lines.h"

enum { TOGETHER = PK_REGISTERS / 8 }; // rows that share each load of the weight and the bias

typedef struct {
    vf32 mean, square; // of x - pivot
} moments;

PK_INLINE void add_moments(pk_float type, moments *sums, const char *x, vf32 pivot, int64_t count) {
    vf32 d =
        vload_first(type, x, count) - (count < PK_LANES ? first_lanes_of(pivot, count, (vf32){0}) : pivot);
    sums->mean += d, sums->square = vfma(d, d, sums->square);
}

PK_INLINE moments find_moments(pk_float type, const pk_lines_call *batch, const float *pivots) {
    vf32 sums[PK_LANES], squares[PK_LANES];
    if (batch->count < PK_LANES)
        PK_UNROLLED(i, PK_LANES) sums[i] = squares[i] = (vf32){0};
    for (int64_t i = 0; i < batch->count; i++) {
        const char *x = batch->x + i * batch->x_stride;
        const vf32 pivot = vsplat(pivots ? pivots[i] : 0);
        moments total = {0};
        int64_t left = batch->length;
        while (left >= 4 * PK_LANES) {
            moments ways[4] = {0};
            for (int turn = 0; turn < 32 && left >= 4 * PK_LANES; turn++, left -= 4 * PK_LANES)
                PK_UNROLLED(w, 4) add_moments(type, &ways[w], x, pivot, PK_LANES), x += PK_LANES * type;
            total.mean += (ways[0].mean + ways[1].mean) + (ways[2].mean + ways[3].mean);
            total.square += (ways[0].square + ways[1].square) + (ways[2].square + ways[3].square);
        }
        for (; left >= PK_LANES; left -= PK_LANES, x += PK_LANES * type)
            add_moments(type, &total, x, pivot, PK_LANES);
        if (left) add_moments(type, &total, x, pivot, left);
        sums[i] = total.mean, squares[i] = total.square;
    }
    const float length = (float)batch->length;
    return (moments){combine_rows(plus, sums) / length, combine_rows(plus, squares) / length};
}

typedef struct {
    const char *x;
    char *y;
    vf32 pivot, scale, shift;
} row_map;

PK_INLINE void write_columns(pk_float type, const pk_lines_call *batch, const row_map *rows, int64_t j,
                             int64_t count) {
    const vf32 weight = batch->weight ? vload_first(type, batch->weight + j * type, count) : vsplat(1);
    const vf32 bias = batch->bias ? vload_first(type, batch->bias + j * type, count) : vsplat(-0.0f);
    vf32 x[TOGETHER];
    PK_UNROLLED(r, TOGETHER) x[r] = vload_first(type, rows[r].x + j * type, count);
    PK_UNROLLED(r, TOGETHER) {
        vf32 normal = vfma(x[r] - rows[r].pivot, rows[r].scale, rows[r].shift);
        vstore_first(type, rows[r].y + j * type, vfma(normal, weight, bias), count);
    }
}

PK_INLINE void normalize(pk_float type, int is_centered, const pk_lines_call *batch) {
    float pivots[PK_LANES] = {0}, scales[PK_LANES], shifts[PK_LANES];
    moments found = find_moments(type, batch, 0);
    // Where the variance would come from cancellation, a second pass measures from the mean.
    const vi32 cancels = 2 * found.mean * found.mean > found.square;
    if (is_centered && vany(cancels)) {
        vstore(PK_f32, pivots, vselect(cancels, found.mean, (vf32){0}));
        found = find_moments(type, batch, pivots);
    }
    const vf32 mean = is_centered ? found.mean : (vf32){0};
    const vf32 scale = 1 / vsqrt(vat_least((vf32){0}, vfma(-mean, mean, found.square)) + batch->epsilon);
    vstore(PK_f32, scales, scale), vstore(PK_f32, shifts, -mean * scale);
    for (int64_t top = 0; top < batch->count; top += TOGETHER) {
        row_map rows[TOGETHER];
        PK_UNROLLED(r, TOGETHER) {
            const int64_t i = PK_MIN(top + r, batch->count - 1); // the last row fills in for absent ones
            rows[r] = (row_map){batch->x + i * batch->x_stride, batch->y + i * batch->y_stride,
                                vsplat(pivots[i]), vsplat(scales[i]), vsplat(shifts[i])};
        }
        const int64_t length = batch->length;
        int64_t j = 0, part = vlanes_to_boundary(type, rows[0].y, length);
        do {
            if (part) write_columns(type, batch, rows, j, part);
            for (j += part; j + PK_LANES <= length; j += PK_LANES)
                write_columns(type, batch, rows, j, PK_LANES);
        } while ((part = length - j));
    }
}

PK_INLINE void layer(pk_float type, int by_rows, const pk_lines_call *batch) {
    (void)by_rows, normalize(type, 1, batch);
}
PK_INLINE void rms(pk_float type, int by_rows, const pk_lines_call *batch) {
    (void)by_rows, normalize(type, 0, batch);
}

#define NORMALIZE(type, name)                                                                                \
    PK_KERNEL(normalize, name##_##type, vector) { for_batches(PK_##type, 1, name, call); }
PK_FOR_FLOATS(NORMALIZE, layer)
PK_FOR_FLOATS(NORMALIZE, rms)
