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

// y = (x - pivot) * scale + shift, before the weight and the bias.
typedef struct {
    float pivots[PK_LANES], scales[PK_LANES], shifts[PK_LANES];
} row_maps;

PK_INLINE void write_columns(pk_float type, int rows, const pk_lines_call *batch, const row_maps *maps,
                             int64_t top, int64_t j, int64_t count) {
    const vf32 weight = batch->weight ? vload_first(type, batch->weight + j * type, count) : vsplat(1);
    const vf32 bias = batch->bias ? vload_first(type, batch->bias + j * type, count) : vsplat(-0.0f);
    vf32 x[TOGETHER];
    PK_UNROLLED(r, rows)
        x[r] = vload_first(type, batch->x + (top + r) * batch->x_stride + j * type, count) - maps->pivots[r];
    PK_UNROLLED(r, rows) {
        vf32 y = vfma(vfma(x[r], vsplat(maps->scales[r]), vsplat(maps->shifts[r])), weight, bias);
        vstore_first(type, batch->y + (top + r) * batch->y_stride + j * type, y, count);
    }
}

PK_INLINE void write_rows(pk_float type, int rows, const pk_lines_call *batch, const row_maps *all,
                          int64_t top) {
    row_maps maps; // a copy that stays in registers
    PK_UNROLLED(r, rows) {
        maps.pivots[r] = all->pivots[top + r], maps.scales[r] = all->scales[top + r],
        maps.shifts[r] = all->shifts[top + r];
    }
    int64_t j = 0, part = vlanes_to_boundary(type, batch->y + top * batch->y_stride, batch->length);
    do {
        if (part) write_columns(type, rows, batch, &maps, top, j, part);
        for (j += part; j + PK_LANES <= batch->length; j += PK_LANES)
            write_columns(type, rows, batch, &maps, top, j, PK_LANES);
    } while ((part = batch->length - j));
}

PK_INLINE void normalize(pk_float type, int by_rows, const pk_lines_call *batch) {
    row_maps maps = {0};
    moments found = ((void)by_rows, find_moments(type, batch, 0));
    // Where the variance would come from cancellation, a second pass measures from the mean.
    const vi32 cancels = 2 * found.mean * found.mean > found.square;
    if (batch->centers && vany(cancels)) {
        vstore(PK_f32, maps.pivots, vselect(cancels, found.mean, (vf32){0}));
        found = find_moments(type, batch, maps.pivots);
    }
    const vf32 mean = batch->centers ? found.mean : (vf32){0};
    const vf32 scale = 1 / vsqrt(vat_least((vf32){0}, vfma(-mean, mean, found.square)) + batch->epsilon);
    vstore(PK_f32, maps.scales, scale), vstore(PK_f32, maps.shifts, -mean * scale);
    int64_t top = 0;
    for (; top + TOGETHER <= batch->count; top += TOGETHER) write_rows(type, TOGETHER, batch, &maps, top);
    for (; top < batch->count; top++) write_rows(type, 1, batch, &maps, top);
}

PK_KERNEL(normalize, f32, vector) { for_batches(PK_f32, 1, normalize, call); }
PK_KERNEL(normalize, f16, vector) { for_batches(PK_f16, 1, normalize, call); }
