#include "pykernels/contracts/winograd.h"
#include "winograd_parts.h"

// F(4, 3) evaluates at 0, +-A, +-B and infinity. With points near 1 and near each other's inverse, it rounds
// far less than with the usual 1 and 2. F(2, 3) evaluates at 0, +-1 and infinity.
#define A 0.625f
#define B 1.5f
// At stride 2, the outer taps form F(2, 2) on the even pixels, and the middle tap meets the odd ones.
typedef enum { F2, F4, F2_STRIDE2 } method;
PK_INLINE int tile_of(method form) { return form == F4 ? 4 : 2; }
PK_INLINE int span_of(method form) { return form == F2_STRIDE2 ? 5 : tile_of(form) + 2; }

enum { MAX_SPAN = 6 };
typedef vf32 line[MAX_SPAN];

PK_INLINE void transform_weights(method form, const line g, line u) {
    if (form == F2_STRIDE2) {
        u[0] = g[0], u[1] = u[3] = g[1], u[2] = g[0] + g[2], u[4] = g[2];
        return;
    }
    const int tile = tile_of(form);
    const float a = form == F4 ? A : 1, points[] = {a, -a, B, -B};
    u[0] = g[0] * (form == F4 ? 1 / (A * A * B * B) : 1);
    PK_UNROLLED(i, tile) {
        const double p = points[i], other = i < 2 ? B : A,
                     scale = 1 / (2 * p * p * (form == F4 ? p * p - other * other : 1));
        u[1 + i] = scaled_plus((float)scale, g[0],
                               scaled_plus((float)(scale * p), g[1], g[2] * (float)(scale * p * p)));
    }
    u[tile + 1] = g[2];
}

PK_INLINE void transform_input(method form, const line d, line v) {
    if (form == F2_STRIDE2) {
        v[0] = d[0] - d[2], v[1] = d[1], v[2] = d[2], v[3] = d[3], v[4] = d[4] - d[2];
        return;
    }
    if (form == F2) {
        v[0] = d[0] - d[2], v[1] = d[2] + d[1], v[2] = d[2] - d[1], v[3] = d[3] - d[1];
        return;
    }
    const vf32 even_a = scaled_plus(-B * B, d[2], d[4]), odd_a = scaled_plus(-B * B, d[1], d[3]);
    const vf32 even_b = scaled_plus(-A * A, d[2], d[4]), odd_b = scaled_plus(-A * A, d[1], d[3]);
    v[0] = scaled_plus(A * A * B * B, d[0], scaled_plus(-A * A - B * B, d[2], d[4]));
    v[1] = scaled_plus(A, odd_a, even_a), v[2] = scaled_plus(-A, odd_a, even_a);
    v[3] = scaled_plus(B, odd_b, even_b), v[4] = scaled_plus(-B, odd_b, even_b);
    v[5] = scaled_plus(A * A * B * B, d[1], scaled_plus(-A * A - B * B, d[3], d[5]));
}

PK_INLINE void transform_output(method form, const line m, line y) {
    if (form == F2_STRIDE2) {
        y[0] = m[0] + m[1] + m[2], y[1] = m[2] + m[3] + m[4];
        return;
    }
    const vf32 sum_a = m[1] + m[2], gap_a = m[1] - m[2];
    if (form == F2) {
        y[0] = m[0] + sum_a, y[1] = gap_a + m[3];
        return;
    }
    const vf32 sum_b = m[3] + m[4], gap_b = m[3] - m[4];
    y[0] = m[0] + (sum_a + sum_b);
    y[1] = scaled_plus(A, gap_a, gap_b * B);
    y[2] = scaled_plus(A * A, sum_a, sum_b * (B * B));
    y[3] = scaled_plus(A * A * A, gap_a, scaled_plus(B * B * B, gap_b, m[5]));
}

PK_INLINE uint32_t live_bits(int64_t begin, int64_t end) {
    return begin < end ? (1u << end) - (1u << begin) : 0;
}

// Weighs every window against the tile. A tiny value has no energy, but its window is not blank.
static __attribute__((noinline)) pk_winograd_windows judge_windows(const pk_winograd_call *call,
                                                                   float total) {
    float energies[MAX_SPAN][MAX_SPAN] = {{0}};
    uint64_t nonzero_pixels = 0; // a byte for each row
    for (int64_t i = call->row_begin; i < call->row_end; i++) {
        for (int64_t j = call->column_begin; j < call->column_end; j++) {
            const char *pixel = call->pixels + i * call->row_stride + j * call->pixel_stride;
            vf32 energy = {0};
            vi32 is_nonzero = {0};
            for (int64_t channel = 0; channel < call->channels; channel += PK_LANES) {
                const vf32 x = vload_first(PK_f32, pixel + 4 * channel, call->channels - channel);
                energy = vfma(x * x, vload(PK_f32, call->gains + channel), energy), is_nonzero |= x != 0;
            }
            energies[i][j] = vsum_across(energy)[0];
            nonzero_pixels |= (uint64_t)(vany(is_nonzero) != 0) << (8 * i + j);
        }
    }
    pk_winograd_windows windows = {0};
    for (int64_t i = 0; i < call->output_rows; i++) {
        for (int64_t j = 0; j < call->output_columns; j++) {
            float energy = 0;
            PK_UNROLLED(tap, 9) energy += energies[i + tap / 3][j + tap % 3];
            if (!(nonzero_pixels >> (8 * i + j) & 0x070707))
                windows.blank |= 1 << (4 * i + j);
            else if (!(energy * PK_WINOGRAD_CONTRAST - total >= 0))
                windows.swamped |= 1 << (4 * i + j);
        }
    }
    return windows;
}

// Every window holds one of the four middle pixels, so their energies settle nearly every tile. The lower
// two serve only the last row of outputs, and the right two only the last column.
PK_INLINE pk_winograd_windows check_windows(const pk_winograd_call *call, const vf32 *middle, vf32 total) {
    vf32 margins[4];
    PK_UNROLLED(i, 4) margins[i] = scaled_plus(PK_WINOGRAD_CONTRAST, middle[i], -total);
    const int unneeded = 2 * (call->output_rows < 4) + (call->output_columns < 4);
    const vi32 is_doubtful = ~(sums_of_four(margins) >= 0) & ((vlane_numbers() & unneeded) == 0);
    return vany(is_doubtful) ? judge_windows(call, vsum_across(total)[0]) : (pk_winograd_windows){0};
}

// Pointers move on through this, which keeps the compiler from tabulating every address on the stack.
#define ADVANCE(pointer, stride) __asm__("" : "=r"(pointer) : "0"(pointer + (stride)))

PK_INLINE void to_positions(method form, int is_weights, const pk_winograd_call *shared) {
    const pk_winograd_call call = *shared;
    const int span = span_of(form), side = is_weights ? 3 : span, hop = form == F2 ? 2 : 4;
    const int64_t ahead = 2 * hop * call.pixel_stride; // the tile after next
    const uint32_t rows = live_bits(call.row_begin, call.row_end),
                   columns = live_bits(call.column_begin, call.column_end);
    const int can_leak = form == F4 && !is_weights;
    vf32 middle[4] = {{0}}, total = {0}; // energies
    for (int64_t channel = 0; channel < call.channels; channel += PK_LANES) {
        line across[MAX_SPAN], in, out;
        const vf32 gain = can_leak ? vload(PK_f32, call.gains + channel) : (vf32){0};
        vf32 peaks[2] = {{0}, {0}};
        PK_UNROLLED(j, side) {
            const char *pixel = call.pixels + j * call.pixel_stride + 4 * channel;
            const uint32_t live = columns >> j & 1 ? rows : 0;
            PK_UNROLLED(i, side) {
                in[i] = __builtin_expect(live >> i & 1, 1)
                            ? vload_first(PK_f32, pixel, call.channels - channel)
                            : (vf32){0};
                if (!is_weights && j >= span - hop) __builtin_prefetch(pixel + ahead);
                ADVANCE(pixel, call.row_stride);
                const int is_corner = i % 5 == 0 && j % 5 == 0; // which only its own output reads
                if (can_leak && !is_corner) peaks[i % 2] = vwiden_peak(peaks[i % 2], in[i]);
                if (can_leak && i / 2 == 1 && j / 2 == 1)
                    middle[i % 2 * 2 + j % 2] = vfma(in[i] * in[i], gain, middle[i % 2 * 2 + j % 2]);
            }
            is_weights ? transform_weights(form, in, out) : transform_input(form, in, out);
            PK_UNROLLED(i, span) across[i][j] = out[i];
        }
        const vf32 peak = vwiden_peak(peaks[0], peaks[1]);
        total = vfma(peak * peak, gain, total);
        char *position = call.positions + 4 * channel;
        PK_UNROLLED(i, span) {
            is_weights ? transform_weights(form, across[i], out) : transform_input(form, across[i], out);
            PK_UNROLLED(j, span) {
                vstore(PK_f32, position, out[j]);
                ADVANCE(position, call.position_stride);
            }
        }
    }
    if (can_leak) *shared->windows = check_windows(shared, middle, total);
}

PK_INLINE void to_pixels(method form, const pk_winograd_call *shared) {
    const pk_winograd_call call = *shared;
    const int tile = tile_of(form), span = span_of(form);
    vf32 total = {0}; // times zero, it is NaN if any sum was not finite
    for (int64_t channel = 0; channel < call.channels; channel += PK_LANES) {
        const int64_t count = call.channels - channel;
        const char *position = call.positions + 4 * channel;
        const vf32 bias = vload_first(PK_f32, call.bias + 4 * channel, count);
        line down[MAX_SPAN], in, out;
        PK_UNROLLED(i, span) {
            PK_UNROLLED(j, span) {
                in[j] = vload_first(PK_f32, position, count);
                ADVANCE(position, call.position_stride);
            }
            transform_output(form, in, out);
            PK_UNROLLED(j, tile) down[j][i] = out[j];
        }
        PK_UNROLLED(j, tile) {
            if (j >= call.column_end) break;
            transform_output(form, down[j], out);
            total += form == F4 ? (out[0] + out[1]) + (out[2] + out[3]) : out[0] + out[1];
            char *pixel = call.pixels + j * call.pixel_stride + 4 * channel;
            const char *residual = call.residual + j * call.residual_pixel_stride + 4 * channel;
            PK_UNROLLED(i, tile) {
                if (i >= call.row_end) break;
                vf32 y = out[i] + bias;
                if (call.residual) y += vload_first(PK_f32, residual, count);
                vstore_first(PK_f32, pixel, vclamp(y, vsplat(call.low), vsplat(call.high)), count);
                ADVANCE(pixel, call.row_stride);
                __builtin_prefetch(pixel + 2 * tile * call.pixel_stride - call.row_stride);
                if (call.residual) __builtin_prefetch(residual + 2 * tile * call.residual_pixel_stride);
                ADVANCE(residual, call.residual_row_stride);
            }
        }
    }
    *call.rejected = vsum_across(total * 0)[0] != 0;
}

#define WINOGRAD(name, form, ...)                                                                            \
    PK_KERNEL(winograd, weights, name, __VA_ARGS__) { to_positions(form, 1, call); }                         \
    PK_KERNEL(winograd, input, name, __VA_ARGS__) { to_positions(form, 0, call); }                           \
    PK_KERNEL(winograd, output, name, __VA_ARGS__) { to_pixels(form, call); }

WINOGRAD(f2, F2, tile = 2, span = 4)
WINOGRAD(f4, F4, tile = 4, span = 6)
WINOGRAD(f2s2, F2_STRIDE2, tile = 2, span = 5)
