#include "pykernels/contracts/winograd1d.h"
#include "winograd_parts.h"

// The positions are the values of polynomials at pairs of points +-a, then at 0 if the span is even, and
// last at infinity. These points round least among those whose squares are exact.
enum { TILE = PK_WINOGRAD1D_TILE, MAX_SPAN = PK_WINOGRAD1D_MAX_SPAN, MIN_SPAN = 5, MAX_PAIRS = 3 };
static const float POINTS[][MAX_PAIRS] = {
    {0.5f, 1.1875f}, {0.6875f, 1.4375f}, {0.25f, 0.875f, 1.75f}, {0.5f, 1, 2}};

typedef vf32 line[MAX_SPAN];

PK_INLINE int pairs_of(int span) { return (span - 1) / 2; }
PK_INLINE int has_zero(int span) { return span % 2 == 0; }
PK_INLINE float point_of(int span, int pair) { return POINTS[span - MIN_SPAN][pair]; }

// The product of the distances from `x` to the other finite points.
PK_INLINE double distances(int span, double x) {
    double product = has_zero(span) && x != 0 ? x : 1;
    PK_UNROLLED(pair, pairs_of(span)) {
        const double a = point_of(span, pair);
        product *= x * x == a * a ? 2 * x : x * x - a * a;
    }
    return product;
}

PK_INLINE void transform_weights(int span, const line g, line u) {
    const int taps = span - TILE + 1;
    PK_UNROLLED(p, span - 1) {
        const double x = p / 2 < pairs_of(span) ? (p % 2 ? -1 : 1) * point_of(span, p / 2) : 0;
        double factor = 1 / distances(span, x);
        u[p] = (vf32){0};
        PK_UNROLLED(tap, taps) u[p] = scaled_plus((float)factor, g[tap], u[p]), factor *= x;
    }
    u[span - 1] = g[taps - 1];
}

// Filters `d` by x * x - a * a for every pair of points but one. The compiler shares the common stages.
PK_INLINE void filter_pairs(int span, int skipped, const line d, line filtered) {
    PK_UNROLLED(i, MAX_SPAN) filtered[i] = d[i];
    PK_UNROLLED(pair, pairs_of(span)) {
        if (pair == skipped) continue;
        const float a = point_of(span, pair);
        PK_UNROLLED(i, MAX_SPAN - 2) filtered[i] = scaled_plus(-a * a, filtered[i], filtered[i + 2]);
    }
}

PK_INLINE void transform_input(int span, const line d, line v) {
    const int shift = has_zero(span);
    line filtered;
    PK_UNROLLED(pair, pairs_of(span)) {
        filter_pairs(span, pair, d, filtered);
        v[2 * pair] = scaled_plus(point_of(span, pair), filtered[shift], filtered[shift + 1]);
        v[2 * pair + 1] = scaled_plus(-point_of(span, pair), filtered[shift], filtered[shift + 1]);
    }
    filter_pairs(span, -1, d, filtered);
    if (has_zero(span)) v[span - 2] = filtered[0];
    v[span - 1] = filtered[shift];
}

PK_INLINE void transform_output(int span, const line m, line y) {
    y[0] = has_zero(span) ? m[span - 2] : (vf32){0};
    y[1] = y[2] = (vf32){0};
    y[3] = m[span - 1];
    PK_UNROLLED(pair, pairs_of(span)) {
        const float a = point_of(span, pair);
        const vf32 sum = m[2 * pair] + m[2 * pair + 1], gap = m[2 * pair] - m[2 * pair + 1];
        y[0] += sum;
        y[1] = scaled_plus(a, gap, y[1]);
        y[2] = scaled_plus(a * a, sum, y[2]);
        y[3] = scaled_plus(a * a * a, gap, y[3]);
    }
}

PK_INLINE void next_tile(pk_winograd1d_call *call) {
    call->positions += call->tile_stride;
    call->start++;
    if (++call->phase == call->dilation) call->phase = 0, call->start += (TILE - 1) * call->dilation;
}

PK_INLINE int is_inside(const pk_winograd1d_call *call, int i) {
    return (uint64_t)(call->start + i * call->dilation) < (uint64_t)call->length;
}

PK_INLINE void weights_to_positions(int span, const pk_winograd1d_call *shared) {
    const pk_winograd1d_call call = *shared;
    for (int64_t channel = 0; channel < call.channels; channel += PK_LANES) {
        line g, u;
        PK_UNROLLED(tap, span - TILE + 1) {
            const char *pixel = call.pixels + tap * call.pixel_stride + 4 * channel;
            g[tap] = tap < call.length ? vload_first(PK_f32, pixel, call.channels - channel) : (vf32){0};
        }
        transform_weights(span, g, u);
        PK_UNROLLED(p, span) vstore(PK_f32, call.positions + p * call.position_stride + 4 * channel, u[p]);
    }
}

PK_INLINE void tile_to_positions(int span, int is_whole, const pk_winograd1d_call *call) {
    const char *first = call->pixels + call->start * call->pixel_stride;
    const int64_t hop = call->dilation * call->pixel_stride;
    line energies = {{0}};
    for (int64_t channel = 0; channel < call->channels; channel += PK_LANES) {
        const vf32 gain = vload(PK_f32, call->gains + channel);
        line d = {{0}}, v;
        PK_UNROLLED(i, span) {
            const char *pixel = is_whole || is_inside(call, i) ? first + i * hop : call->zeros;
            d[i] = vload_first(PK_f32, pixel + 4 * channel, call->channels - channel);
            energies[i] = vfma(d[i] * d[i], gain, energies[i]);
        }
        transform_input(span, d, v);
        PK_UNROLLED(p, span) vstore(PK_f32, call->positions + p * call->position_stride + 4 * channel, v[p]);
    }
    PK_UNROLLED(half, 2) {
        const vf32 sums = sums_of_four(energies + 4 * half);
        memcpy(call->energies + 4 * half, &sums, 4 * sizeof(float));
    }
}

PK_INLINE void input_to_positions(int span, const pk_winograd1d_call *shared) {
    pk_winograd1d_call call = *shared;
    for (int64_t t = 0; t < call.tiles; t++, next_tile(&call), call.energies += MAX_SPAN) {
        if (is_inside(&call, 0) && is_inside(&call, span - 1))
            tile_to_positions(span, 1, &call);
        else
            tile_to_positions(span, 0, &call);
    }
}

// Returns whether a sum was not finite.
PK_INLINE int tile_to_pixels(int span, int is_whole, const pk_winograd1d_call *call) {
    vf32 total = {0};
    for (int64_t channel = 0; channel < call->channels; channel += PK_LANES) {
        const int64_t count = call->channels - channel;
        const vf32 bias = vload_first(PK_f32, call->bias + 4 * channel, count);
        line m, sums;
        PK_UNROLLED(p, span)
            m[p] = vload_first(PK_f32, call->positions + p * call->position_stride + 4 * channel, count);
        transform_output(span, m, sums);
        total += (sums[0] + sums[1]) + (sums[2] + sums[3]);
        PK_UNROLLED(i, TILE) {
            if (!is_whole && !is_inside(call, i)) break;
            const int64_t pixel = call->start + i * call->dilation;
            vf32 y = sums[i] + bias;
            if (call->residual)
                y += vload_first(PK_f32, call->residual + pixel * call->residual_stride + 4 * channel, count);
            y = vclamp(y, vsplat(call->low), vsplat(call->high));
            vstore_first(PK_f32, call->pixels + pixel * call->pixel_stride + 4 * channel, y, count);
        }
    }
    return vany(total * 0 != 0);
}

PK_INLINE void positions_to_output(int span, const pk_winograd1d_call *shared) {
    pk_winograd1d_call call = *shared;
    for (int64_t t = 0; t < call.tiles; t++, next_tile(&call))
        if (is_inside(&call, TILE - 1) ? tile_to_pixels(span, 1, &call) : tile_to_pixels(span, 0, &call))
            call.rejected[t] = 1;
}

#define WINOGRAD1D(points)                                                                                   \
    PK_KERNEL(winograd1d, weights, span##points, span = points) { weights_to_positions(points, call); }      \
    PK_KERNEL(winograd1d, input, span##points, span = points) { input_to_positions(points, call); }          \
    PK_KERNEL(winograd1d, output, span##points, span = points) { positions_to_output(points, call); }

WINOGRAD1D(5)
WINOGRAD1D(6)
WINOGRAD1D(7)
WINOGRAD1D(8)
