#include "attention.h"
#include "pykernels/float_mode.h"
#include <float.h>
#include <math.h>
#include <string.h>

enum { F32 = sizeof(float) };
enum { PADDING_MASK = -10000 };  // the highest that models commonly use
enum { LEAST_PADDING = 4 };      // fewer keys cost less than the proof that they are idle
enum { VANISHING_SCORE = -150 }; // its exponential is far below every subnormal

// One unit's operands. Its totals have padded rows, as a gemm kernel reads whole panels of them.
typedef struct {
    const char *q, *k, *v, *mask;
    char *y, *packed_k, *packed_v, *scores, *totals;
    float *statistics;
    int64_t rows, visible, totals_stride;
} head_part;

static head_part locate(const pk_attention_args *args, const pk_context *context, int64_t unit) {
    const int64_t per_head = PK_CEIL_DIV(args->queries, args->unit_rows),
                  top = unit % per_head * args->unit_rows;
    pk_attention_strides at = {
        .q = top * args->rows.q, .mask = top * args->rows.mask, .y = top * args->rows.y};
    for (int64_t axis = args->head_rank - 1, head = unit / per_head; axis >= 0;
         head /= args->head_sizes[axis--]) {
        const pk_attention_strides *step = &args->heads[axis];
        const int64_t i = head % args->head_sizes[axis];
        at.q += i * step->q, at.k += i * step->k, at.v += i * step->v, at.mask += i * step->mask,
            at.y += i * step->y;
    }
    return (head_part){
        .q = PK_AT(context, args->q) + at.q,
        .k = PK_AT(context, args->k) + at.k,
        .v = PK_AT(context, args->v) + at.v,
        .mask = PK_AT(context, args->mask) ? PK_AT(context, args->mask) + at.mask : 0,
        .y = PK_AT(context, args->y) + at.y,
        .packed_k = context->scratch,
        .packed_v = context->scratch + args->packed_v_offset,
        .scores = context->scratch + args->scores_offset,
        .totals = context->scratch + args->totals_offset,
        .statistics = (float *)(context->scratch + args->statistics_offset),
        .rows = PK_MIN(args->unit_rows, args->queries - top),
        .visible = args->visible + top,
        .totals_stride = PK_CEIL_DIV(args->width, args->mix_columns) * args->mix_columns * F32,
    };
}

// The unused columns of a last panel keep whatever was there, which reaches no result.
static void pack(const pk_attention_args *args, const head_part *head, int64_t first, int64_t keys) {
    pk_move_call move = {
        .rows = args->depth, .bytes = F32, .x_columns = args->key_starts, .y_rows = args->packed_starts};
    for (int64_t key = 0; key < keys && args->depth; key += args->score_columns) {
        move.columns = PK_MIN(args->score_columns, keys - key);
        move.x = head->k + (first + key) * args->rows.k, move.y = head->packed_k + key * args->depth * F32;
        args->transpose(&move);
    }
    move.rows = 1, move.columns = keys, move.x_column = args->rows.v, move.y_column = args->mix_columns * F32;
    for (int64_t column = 0; column < args->width; column += args->mix_columns) {
        move.bytes = PK_MIN(args->mix_columns, args->width - column) * F32;
        move.x = head->v + first * args->rows.v + column * F32,
        move.y = head->packed_v + column * args->block_keys * F32;
        args->copy(&move);
    }
}

static int is_finite(const float *x, int64_t count) {
    float zeros[8] = {0}; // or NaN; the compiler keeps them in vectors
    int64_t i = 0;
    for (; i + 8 <= count; i += 8)
        for (int lane = 0; lane < 8; lane++) zeros[lane] += x[i + lane] * 0;
    for (; i < count; i++) zeros[0] += x[i] * 0;
    for (int lane = 1; lane < 8; lane++) zeros[0] += zeros[lane];
    return zeros[0] == 0;
}

// A hidden key has the weight zero, which does not stop a NaN or an infinity in its value. So those leave the
// packed values, and `add_odd_values` gives them to the rows that see them.
static void clear_odd_values(const pk_attention_args *args, const head_part *head, int64_t keys) {
    for (int64_t column = 0; column < args->width; column += args->mix_columns) {
        float *panel = (float *)head->packed_v + column * args->block_keys;
        for (int64_t i = 0; i < keys * args->mix_columns; i++)
            if (!isfinite(panel[i])) panel[i] = 0;
    }
}

static void add_odd_values(const pk_attention_args *args, const head_part *head, int64_t top, int64_t rows,
                           int64_t first, int64_t keys) {
    for (int64_t key = first; key < first + keys; key++) {
        const float *value = (const float *)(head->v + key * args->rows.v);
        if (is_finite(value, args->width)) continue;
        for (int64_t row = top; row < top + rows; row++) {
            if (key >= head->visible + row) continue;
            if (head->mask && ((const float *)(head->mask + row * args->rows.mask))[key] == -INFINITY)
                continue;
            const float weight = ((const float *)head->scores)[(row - top) * args->block_keys + key - first];
            float *totals = (float *)(head->totals + row * head->totals_stride);
            for (int64_t i = 0; i < args->width; i++)
                if (!isfinite(value[i])) totals[i] += weight * value[i];
        }
    }
}

static void scale_rows(const pk_attention_args *args, pk_block y, pk_block x, float *factors, int64_t rows) {
    args->multiply(
        &(pk_map_call){rows, args->width, y, {x, {(char *)factors, F32, 0}}, {-INFINITY, INFINITY}});
}

// Adds keys [first, first + keys) to the totals of rows [top, top + rows).
static void attend(const pk_attention_args *args, const head_part *head, int64_t top, int64_t rows,
                   int64_t first, int64_t keys) {
    const int64_t scores_stride = args->block_keys * F32;
    float *statistics = head->statistics + top;
    pk_gemm_call product = {
        .rows = rows, .taps = 1, .depth = args->depth, .low = -INFINITY, .high = INFINITY};
    product.a = head->q + top * args->rows.q, product.a_stride = args->rows.q;
    product.initial = (const char *)args->zeros, product.c_stride = scores_stride,
    product.prefetch = head->scores;
    for (int64_t key = 0; key < keys; key += args->score_columns) {
        product.columns = PK_MIN(args->score_columns, keys - key);
        product.weights = head->packed_k + key * args->depth * F32, product.c = head->scores + key * F32;
        args->score(&product);
    }

    const pk_attention_call weights = {
        .rows = rows,
        .keys = keys,
        .visible = head->visible + top - first,
        .scores = (float *)head->scores,
        .scores_stride = scores_stride,
        .mask = head->mask ? (const float *)(head->mask + top * args->rows.mask) + first : 0,
        .mask_stride = args->rows.mask,
        .scale = args->scale,
        .only_adds = args->only_adds,
        .peaks = statistics,
        .sums = statistics + args->unit_rows,
        .decays = statistics + 2 * args->unit_rows,
        .inverses = statistics + 3 * args->unit_rows,
    };
    args->weigh(&weights);

    const pk_block totals = {head->totals + top * head->totals_stride, head->totals_stride, F32};
    if (first) scale_rows(args, totals, totals, weights.decays, rows);
    product.depth = keys, product.a = head->scores, product.a_stride = scores_stride;
    product.c_stride = totals.row_stride, product.initial_stride = first ? totals.row_stride : 0;
    for (int64_t column = 0; column < args->width; column += args->mix_columns) {
        product.columns = PK_MIN(args->mix_columns, args->width - column);
        product.weights = head->packed_v + column * args->block_keys * F32,
        product.c = totals.data + column * F32;
        product.initial = first ? product.c : (const char *)args->zeros;
        args->mix(&product);
    }
}

static void prefetch_rows(const char *x, int64_t stride, int64_t floats, int64_t row, int64_t end) {
    for (; row < end; row++)
        for (int64_t i = 0; i < floats; i += 16) __builtin_prefetch(x + row * stride + i * F32, 0, 2);
}

// A head's rows are scattered, and another core may have written them.
static void prefetch_head(const pk_attention_args *args, const head_part *head, int64_t top, int64_t end) {
    prefetch_rows(head->q, args->rows.q, args->depth, top, PK_MIN(end, head->rows));
    prefetch_rows(head->k, args->rows.k, args->depth, top, PK_MIN(end, args->keys));
    prefetch_rows(head->v, args->rows.v, args->width, top, PK_MIN(end, args->keys));
}

// Adds keys [begin, end) to the totals. Even rows that see nothing go through the block that starts at key
// zero, which clears theirs.
static void add_keys(const pk_attention_args *args, const head_part *head, const head_part *next,
                     int64_t begin, int64_t end, int has_odd_values) {
    for (int64_t first = begin; first == 0 || first < end; first += args->block_keys) {
        const int64_t packed = PK_MIN(args->block_keys, end - first);
        pack(args, head, first, packed);
        if (has_odd_values) clear_odd_values(args, head, packed);
        for (int64_t top = 0; top < head->rows; top += args->tile_rows) {
            const int64_t rows = PK_MIN(args->tile_rows, head->rows - top);
            const int64_t keys = PK_MIN(head->visible + top + rows - 1 - first, packed);
            if (first == 0 && args->prefetches) prefetch_head(args, next, top, top + rows);
            if (keys > 0 || first == 0) attend(args, head, top, rows, first, PK_MAX(keys, 0));
            if (has_odd_values) add_odd_values(args, head, top, rows, first, keys);
        }
    }
}

// The keys before the padding: those at the end to which a mask that all queries share gives very low values.
static int64_t unpadded_keys(const pk_attention_args *args, const head_part *head) {
    if (!head->mask || args->rows.mask) return args->keys;
    int64_t keys = args->keys;
    while (keys && ((const float *)head->mask)[keys - 1] <= PADDING_MASK) keys--;
    return keys && args->keys - keys >= LEAST_PADDING ? keys : args->keys;
}

// At least the largest magnitude in rows [begin, end). It is finite only if they all are.
static float span_of(const pk_attention_args *args, const char *x, int64_t stride, int64_t length,
                     int64_t begin, int64_t end) {
    float bounds[2];
    args->bounds(&(pk_encode_call){.rows = end - begin,
                                   .length = length,
                                   .x = x + begin * stride,
                                   .x_stride = stride,
                                   .y = (char *)bounds});
    return bounds[1] - bounds[0];
}

// Whether keys [begin, end) are sure to add nothing: their weights are zero, and their values finite.
static int are_idle(const pk_attention_args *args, const head_part *head, int64_t begin, int64_t end) {
    float highest = -INFINITY; // of their scores
    for (int64_t key = begin; key < end; key++) highest = PK_MAX(highest, ((const float *)head->mask)[key]);
    if (args->only_adds || highest > PK_ATTENTION_HIDES) {
        const float q = span_of(args, head->q, args->rows.q, args->depth, 0, head->rows),
                    k = span_of(args, head->k, args->rows.k, args->depth, begin, end);
        highest += q * k * (float)(2 * args->depth) * fabsf(args->scale); // doubled, for rounding errors
    }
    for (int64_t row = 0; row < head->rows; row++)
        if (!(highest - head->statistics[row] < VANISHING_SCORE)) return 0;
    return isfinite(span_of(args, head->v, args->rows.v, args->width, begin, end));
}

static void find_totals(const pk_attention_args *args, const head_part *head, const head_part *next,
                        int has_odd_values) {
    for (int64_t row = 0; row < head->rows; row++)
        head->statistics[row] = -FLT_MAX, head->statistics[args->unit_rows + row] = 0;
    const int64_t seen = PK_MAX(PK_MIN(head->visible + head->rows - 1, args->keys), 0);
    const int64_t unpadded = PK_MIN(unpadded_keys(args, head), seen);
    add_keys(args, head, next, 0, unpadded, has_odd_values);
    // As blocks of its own, the padding changes no bit of the rows to which it adds nothing.
    if (unpadded < seen && !are_idle(args, head, unpadded, seen))
        add_keys(args, head, next, unpadded, seen, has_odd_values);
}

// The last row multiplies every value that any row does, if only by zero.
static int may_have_leaked(const pk_attention_args *args, const head_part *head) {
    const float *last_row = (const float *)(head->totals + (head->rows - 1) * head->totals_stride);
    return ((head->mask && !args->only_adds) || head->visible < args->keys) &&
           !is_finite(last_row, args->width);
}

PK_DRIVER(attention) {
    const uint64_t mode = pk_flush_subnormals_if(1);
    head_part next = locate(args, context, begin);
    for (int64_t unit = begin; unit < end; unit++) {
        const head_part head = next;
        next = locate(args, context, unit + 1); // past the last unit, it wraps around
        find_totals(args, &head, &next, 0);
        if (may_have_leaked(args, &head)) find_totals(args, &head, &next, 1);
        for (int64_t row = 0; args->blind_is_nan && row < head.rows; row++)
            if (head.statistics[args->unit_rows + row] == 0) head.statistics[3 * args->unit_rows + row] = NAN;
        for (int64_t row = 0; args->clears_nan && row < head.rows; row++) {
            if (!isnan(head.statistics[args->unit_rows + row])) continue;
            memset(head.totals + row * head.totals_stride, 0, (size_t)head.totals_stride);
            head.statistics[3 * args->unit_rows + row] = 0;
        }
        scale_rows(args, (pk_block){head.y, args->rows.y, F32},
                   (pk_block){head.totals, head.totals_stride, F32}, head.statistics + 3 * args->unit_rows,
                   head.rows);
    }
    pk_set_float_mode(mode);
}
