// 8-bit GEMM. A dot product does so much that a short depth leaves no time for bookkeeping. So whole tiles of
// codes have a loop of their own here, and all the rest takes the shared body and finishes through memory.
// An ISA whose dot product takes a lane needs the shared body's depth loops, and uses that body for all
// tiles.
#include "pykernels/requantize.h"

typedef int gemm_format;
#define GEMM_FINISH_TILE finish_tile
#include "gemm_dot.h"

PK_INLINE void finish_tile(gemm_format, int rows, int vectors, const pk_gemm_call *, int64_t first,
                           void *sums);
#include "pykernels/gemm_body.h"

enum { SCALES, BIASES, ROW_FACTORS, OUTLIERS, MAX_ROWS = 8, MAX_VECTORS = 4 };
typedef vi32 tile[MAX_ROWS][MAX_VECTORS];

PK_INLINE const vi32 *column_row(const pk_gemm_call *call, int vectors, int row) {
    return (const vi32 *)call->column_data + row * vectors;
}

PK_INLINE int gives_codes(const pk_gemm_call *call) {
    return ((const pk_gemm_int8_params *)call->params)->output == PK_OUTPUT_CODES;
}

PK_INLINE int has_corrections(const pk_gemm_call *call, int vectors) {
    return call->row_data || ((const pk_outlier *)column_row(call, vectors, OUTLIERS))->taps_back;
}

// Adds what the weights' zero points leave over: a few outliers, or a multiple of each row's sum.
PK_INLINE void add_corrections(int rows, int vectors, const pk_gemm_call *call, int64_t first, tile sums) {
    const vi32 *entry = column_row(call, vectors, OUTLIERS);
    for (pk_outlier outlier; (outlier = *(const pk_outlier *)entry).taps_back; entry += 2 * vectors) {
        const int64_t tap = call->taps - outlier.taps_back, offset = call->depth - outlier.bytes_back;
        PK_UNROLLED(r, rows) {
            const char *a = call->table ? call->table[tap * call->table_stride + first + r]
                                        : call->a + (first + r) * call->a_stride;
            PK_UNROLLED(v, vectors)
                sums[r][v] = vdot(sums[r][v], vsplat_word(a + offset), entry[vectors + v]);
        }
    }
    if (!call->row_data) return;
    PK_UNROLLED(r, rows) {
        const uint32_t total = ((const uint32_t *)call->row_data)[first + r];
        PK_UNROLLED(v, vectors)
            sums[r][v] =
                vadd_wrapping(sums[r][v], (vi32)((vu32)column_row(call, vectors, ROW_FACTORS)[v] * total));
    }
}

typedef enum { SATURATE, NARROW, NARROW_AND_ADD } ending;

// Where the next tile's codes go, and how they are made.
typedef struct {
    char *c;
    const char *residual;
    int64_t c_stride, residual_stride, columns;
    vf32 scales[MAX_VECTORS];
    const pk_gemm_int8_params *params;
} destination;

PK_INLINE destination destination_at(const pk_gemm_call *call, int vectors, int64_t row) {
    destination to = {call->c,       call->residual,        call->c_stride, call->residual_stride,
                      call->columns, .params = call->params};
    if (to.columns <= 0 || to.columns > vectors * PK_LANES) __builtin_unreachable();
    PK_UNROLLED(v, vectors) to.scales[v] = (vf32)column_row(call, vectors, SCALES)[v];
    to.c += row * to.c_stride;
    if (to.residual) to.residual += row * to.residual_stride;
    return to;
}

// Two rows of a narrow tile share one vector of bytes. Each stage covers the whole tile before the next
// begins: row by row, the long chains of latencies would fill the CPU's schedulers.
PK_INLINE void store_codes(ending end, int rows, int vectors, destination *to, tile sums) {
    const int together = vectors <= 2 && rows % 2 == 0 ? 2 : 1, packs = rows / together;
    const int quarters = together == 2 ? 4 : vectors;
    vi32 codes[MAX_ROWS], steps[MAX_ROWS][4];
    vf32 reals[MAX_ROWS][4];
#define EACH(...)                                                                                            \
    PK_UNROLLED(p, packs)                                                                                    \
        PK_UNROLLED(i, quarters) __VA_ARGS__
#define VECTOR (i % (4 / together) % vectors)
    EACH(reals[p][i] = vto_float(sums[p * together + i * together / 4][VECTOR]));
    EACH(reals[p][i] *= to->scales[VECTOR]);
    EACH(steps[p][i] = vround_to_int(reals[p][i]));
    PK_UNROLLED(p, packs) {
        if (quarters < 4)
            PK_UNROLLED(i, 4 - quarters) steps[p][quarters + i] = steps[p][i % quarters];
        codes[p] = end == SATURATE ? vpack_bytes(steps[p])
                                   : vnarrow(steps[p], 4, vnarrowing_of(&to->params->target));
    }
    if (end == NARROW_AND_ADD) {
        const pk_code_params *addition = &to->params->addition;
        vi32 others[MAX_ROWS];
        PK_UNROLLED(p, packs) {
            const vi32 other =
                together == 1 ? vload_first_bytes(to->residual, to->columns)
                              : vjoin_halves(vload_half(to->residual, to->columns),
                                             vload_half(to->residual + to->residual_stride, to->columns));
            others[p] = vto_packed_order(other) ^ vsplat_word(addition->flips[1]);
            to->residual += together * to->residual_stride;
        }
        EACH(steps[p][i] = vdot16(vsplat_int(addition->bias), vpair_bytes(codes[p], others[p], i),
                                  vsplat_word(addition->terms)));
        EACH(reals[p][i] = vto_float(steps[p][i]));
        EACH(reals[p][i] *= addition->scale);
        EACH(steps[p][i] = vround_to_int(reals[p][i]));
        PK_UNROLLED(p, packs) codes[p] = vnarrow(steps[p], quarters, vnarrowing_of(&addition->target));
    }
    PK_UNROLLED(p, packs) codes[p] = vto_memory_order(codes[p]);
    PK_UNROLLED(r, rows) {
        if (vectors > 2)
            vstore_first_bytes(to->c, codes[r], to->columns);
        else
            vstore_half(to->c, vhalf_of(codes[r / together], r % together), to->columns);
        to->c += to->c_stride;
    }
}

PK_INLINE void store_wide(int is_float, int vectors, const pk_gemm_call *call, destination *to,
                          const vi32 *sums) {
    PK_UNROLLED(v, vectors) {
        const vf32 real = vto_float(sums[v]) * to->scales[v] + (vf32)column_row(call, vectors, BIASES)[v];
        const vf32 y = is_float ? vclamp(real, vsplat(call->low), vsplat(call->high)) : (vf32)sums[v];
        vstore_first(PK_f32, to->c + v * PK_VECTOR_BYTES, y, to->columns - v * PK_LANES);
    }
    to->c += to->c_stride;
}

PK_INLINE void finish_rows(int vectors, const pk_gemm_call *call, int64_t first, int rows,
                           const vi32 *spilled) {
    destination to = destination_at(call, vectors, first);
    const int output = to.params->output, corrects = has_corrections(call, vectors);
    for (int64_t row = first; row < first + rows; row++, spilled += vectors) {
        tile sums;
        PK_UNROLLED(v, vectors) sums[0][v] = spilled[v];
        if (corrects) add_corrections(1, vectors, call, row, sums);
        if (output != PK_OUTPUT_CODES)
            store_wide(output == PK_OUTPUT_F32, vectors, call, &to, sums[0]);
        else if (to.residual)
            store_codes(NARROW_AND_ADD, 1, vectors, &to, sums);
        else
            store_codes(NARROW, 1, vectors, &to, sums);
    }
}

#define FINISH_ROWS(vectors)                                                                                 \
    static __attribute__((noinline, unused)) void finish_rows_##vectors(                                     \
        const pk_gemm_call *call, int64_t first, int rows, const vi32 *spilled) {                            \
        finish_rows(vectors, call, first, rows, spilled);                                                    \
    }
FINISH_ROWS(1)
FINISH_ROWS(2)
FINISH_ROWS(3)
FINISH_ROWS(4)

PK_INLINE void finish_tile(gemm_format format, int rows, int vectors, const pk_gemm_call *call, int64_t first,
                           void *bits) {
    vf32(*sums)[GEMM_MAX_VECTORS] = ((void)format, bits);
#ifdef vdot_lane
    if (rows >= 4 && !call->partial && gives_codes(call) && !has_corrections(call, vectors)) {
        destination to = destination_at(call, vectors, first);
        tile whole;
        PK_UNROLLED(r, rows)
            PK_UNROLLED(v, vectors) whole[r][v] = (vi32)sums[r][v];
        if (to.residual)
            store_codes(NARROW_AND_ADD, rows, vectors, &to, whole);
        else
            store_codes(NARROW, rows, vectors, &to, whole);
        return;
    }
#endif
    vi32 spilled[MAX_ROWS * MAX_VECTORS];
    char *place = call->partial ? call->partial + first * vectors * PK_VECTOR_BYTES : (char *)spilled;
    PK_UNROLLED(r, rows)
        PK_UNROLLED(v, vectors) vstore(PK_f32, place + (r * vectors + v) * PK_VECTOR_BYTES, sums[r][v]);
    if (call->partial) return;
    (vectors == 1   ? finish_rows_1
     : vectors == 2 ? finish_rows_2
     : vectors == 3 ? finish_rows_3
                    : finish_rows_4)(call, first, rows, spilled);
}

PK_INLINE int are_all(int rows, const char *const *a, const char *run) {
    PK_UNROLLED(r, rows)
        if (__builtin_expect(a[r] != run, 1)) return 0;
    return 1;
}

PK_INLINE void tile_loop(int rows, int vectors, int has_table, ending end, pk_gemm_call *call,
                         int64_t count) {
    const int lines = vectors > 2 ? 2 : 1, corrects = has_corrections(call, vectors);
    const int64_t depth = call->depth, a_stride = call->a_stride,
                  prefetch_step = PK_MIN(call->prefetch_step, 64 * lines);
    const char *ahead = call->prefetch, *first_row = call->a;
    destination to = destination_at(call, vectors, 0);
    vi32 initial[MAX_VECTORS];
    PK_UNROLLED(v, vectors) initial[v] = vload_ints(call->initial + v * PK_VECTOR_BYTES);
    for (int64_t first = 0; first < count; first += rows) {
        tile sums;
        PK_UNROLLED(r, rows)
            PK_UNROLLED(v, vectors) sums[r][v] = initial[v];
        const vi32 *weights = (const vi32 *)call->weights;
        const char *const *table = call->table + (has_table ? first : 0);
        int64_t taps = has_table ? call->taps : 1;
        do {
            const char *a[MAX_ROWS];
            PK_UNROLLED(r, rows) a[r] = has_table ? table[r] : first_row + r * a_stride;
            if (has_table) table += call->table_stride;
            if (has_table && are_all(rows, a, to.params->zeros)) {
                weights += depth / 4 * vectors;
                continue;
            }
            int64_t offset = 0;
            do {
                vi32 w[MAX_VECTORS];
                PK_UNROLLED(line, lines) __builtin_prefetch(ahead + 64 * line);
                PK_UNROLLED(v, vectors) w[v] = weights[v];
                PK_UNROLLED(r, rows) {
                    const vi32 x = vsplat_word(a[r] + offset);
                    PK_UNROLLED(v, vectors) sums[r][v] = vdot(sums[r][v], x, w[v]);
                }
                weights += vectors, ahead += prefetch_step;
            } while ((offset += 4) < depth);
        } while (--taps);
        if (__builtin_expect(corrects, 0)) add_corrections(rows, vectors, call, first, sums);
        store_codes(end, rows, vectors, &to, sums);
        if (!has_table) first_row += rows * a_stride;
    }
    call->prefetch = ahead;
}

// The first `count` rows, which are whole tiles of whole steps. Moves the call's prefetch on.
PK_INLINE void whole_tiles(int rows, int vectors, int has_table, pk_gemm_call *call, int64_t count) {
    if (call->residual)
        tile_loop(rows, vectors, has_table, NARROW_AND_ADD, call, count);
    else if (!only_saturates(&((const pk_gemm_int8_params *)call->params)->target))
        tile_loop(rows, vectors, has_table, NARROW, call, count);
    else
        tile_loop(rows, vectors, has_table, SATURATE, call, count);
}

// The rows that `whole_tiles` takes. A sliver at the end would be slow alone, so it gets a tile's company.
PK_INLINE int64_t whole_rows(int rows, const pk_gemm_call *call) {
#ifdef vdot_lane
    return 0;
#endif
    if (!gives_codes(call) || call->partial || call->initial_stride || !call->depth || call->depth % 4)
        return 0;
    const int64_t rest = call->rows % rows;
    return PK_MAX(call->rows - rest - (rest && rest < rows / 2 ? rows : 0), 0);
}

PK_INLINE void skip_rows(pk_gemm_call *call, int64_t rows) {
    call->rows -= rows, call->c += rows * call->c_stride;
    if (call->residual) call->residual += rows * call->residual_stride;
    if (call->row_data) call->row_data += rows * (int64_t)sizeof(int32_t);
    if (call->table)
        call->table += rows;
    else
        call->a += rows * call->a_stride;
}

// Each loop is a function of its own, which keeps the compiler from spilling one's registers for another.
#define PART(name, ...)                                                                                      \
    static __attribute__((noinline)) void name(pk_gemm_call *call, int64_t count) { __VA_ARGS__; }

#define GEMM(height, vectors, ...)                                                                           \
    PART(matrix_##height##x##vectors, whole_tiles(height, vectors, 0, call, count))                          \
    PART(table_##height##x##vectors, whole_tiles(height, vectors, 1, call, count))                           \
    PART(rest_##height##x##vectors, skip_rows(call, count), gemm(0, height, vectors, call))                  \
    PK_KERNEL(gemm, int8, height##x##vectors##v, rows = height, columns = vectors * PK_LANES, step = 4,      \
              epilogue = 0, overhead = 1, DOT_TRAITS, __VA_ARGS__) {                                         \
        pk_gemm_call own = *call;                                                                            \
        const int64_t count = whole_rows(height, call);                                                      \
        if (count) (call->table ? table_##height##x##vectors : matrix_##height##x##vectors)(&own, count);    \
        if (count < call->rows) rest_##height##x##vectors(&own, count);                                      \
    }

#if PK_DOT_INSTRUCTIONS > 1 // widened operands take twice the registers
GEMM(4, 2)
#if PK_REGISTERS >= 32
GEMM(4, 4)
#endif
#elif defined(vdot_2x2)  // the cost model would count these as plain dot products
GEMM(8, 2, priority = 1)
GEMM(6, 4, priority = 1)
#elif defined(vdot_lane) // each row takes a register too
GEMM(8, 2)
GEMM(5, 4)
GEMM_LITTLE(gemm, int8, 0, 2, step = 4, DOT_TRAITS)
GEMM_LITTLE(gemm, int8, 0, 4, step = 4, DOT_TRAITS)
#elif PK_REGISTERS >= 32
GEMM(8, 1)
GEMM(8, 2)
GEMM(7, 2)
GEMM(7, 3)
GEMM(6, 4)
#else
GEMM(6, 2)
GEMM(4, 3)
#endif
