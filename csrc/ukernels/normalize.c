// Layer and RMS normalization.
#include "lines.h"

enum { TOGETHER = PK_REGISTERS / 8 }; // rows that share a loop, and each load of the weight and the bias
enum { RUN = 64 * PK_LANES };

typedef struct {
    vf32 mean, square; // of x - pivot
} moments;

PK_INLINE void add_moments(pk_float type, moments *sums, const char *const *x, const vf32 *pivots, int64_t j,
                           int64_t count) {
    PK_UNROLLED(r, TOGETHER) {
        vf32 d = vload_first(type, x[r] + j * type, count);
        d -= count < PK_LANES ? first_lanes_of(pivots[r], count, (vf32){0}) : pivots[r];
        sums[r].mean += d, sums[r].square = vfma(d, d, sums[r].square);
    }
}

// Long sums have two levels, so that their error grows slowly.
PK_INLINE moments find_moments(pk_float type, const pk_lines_call *batch, const float *pivots) {
    const int64_t whole = batch->length & -PK_LANES;
    vf32 sums[PK_LANES], squares[PK_LANES];
    PK_UNROLLED(i, PK_LANES) sums[i] = squares[i] = (vf32){0};
    for (int64_t top = 0; top < batch->count; top += TOGETHER) {
        const char *x[TOGETHER];
        vf32 held[TOGETHER];
        PK_UNROLLED(r, TOGETHER) {
            const int64_t i = PK_MIN(top + r, batch->count - 1); // the last row fills in for absent ones
            x[r] = batch->x + i * batch->x_stride, held[r] = vsplat(pivots[i]);
        }
        for (int64_t start = 0; start < batch->length; start += RUN) {
            moments run[TOGETHER] = {0};
            const int64_t end = PK_MIN(start + RUN, whole);
            for (int64_t j = start; j < end; j += PK_LANES) add_moments(type, run, x, held, j, PK_LANES);
            if (end < batch->length && end < start + RUN)
                add_moments(type, run, x, held, end, batch->length - end);
            PK_UNROLLED(r, TOGETHER) sums[top + r] += run[r].mean, squares[top + r] += run[r].square;
        }
    }
    const float share = 1 / (float)batch->length;
    return (moments){combine_rows(plus, sums) * share, combine_rows(plus, squares) * share};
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
    (void)by_rows;
    row_maps maps = {0};
    moments found;
    // Where the variance would come from cancellation, a second pass measures from the mean.
    for (int is_final = !batch->centers;; is_final = 1) {
        found = find_moments(type, batch, maps.pivots);
        const vi32 cancels = 2 * found.mean * found.mean > found.square;
        if (is_final || !vany(cancels)) break;
        vstore(PK_f32, maps.pivots, vselect(cancels, found.mean, (vf32){0}));
    }
    const vf32 mean = batch->centers ? found.mean : (vf32){0};
    const vf32 scale = 1 / vsqrt(vat_least((vf32){0}, vfma(-mean, mean, found.square)) + batch->epsilon);
    vstore(PK_f32, maps.scales, scale), vstore(PK_f32, maps.shifts, -mean * scale);
    int64_t top = 0;
    for (; top + TOGETHER <= batch->count; top += TOGETHER) write_rows(type, TOGETHER, batch, &maps, top);
    for (; top < batch->count; top++) write_rows(type, 1, batch, &maps, top);
}

PK_KERNEL(normalize, f32, vector) { for_batches(PK_f32, 1, batch_rows(call->length), normalize, call); }
PK_KERNEL(normalize, f16, vector) { for_batches(PK_f16, 1, batch_rows(call->length), normalize, call); }
