// Attention in f32, one block of keys at a time, so that only a tile of the scores ever exists.
// A unit is `unit_rows` queries of one head. It packs each block for the gemm kernels itself.
#pragma once
#include "pykernels/contracts/attention.h"
#include "pykernels/contracts/dynamic.h"
#include "pykernels/contracts/gemm.h"
#include "pykernels/contracts/map.h"
#include "pykernels/contracts/move.h"
#include "pykernels/step.h"

enum { PK_ATTENTION_RANK = 8 };

// How far one step along an axis moves each operand, in bytes.
typedef struct {
    int64_t q, k, v, mask, y;
} pk_attention_strides;

typedef struct {
    pk_gemm_kernel score, mix; // q k^T, and the product with v
    pk_attention_kernel weigh;
    pk_move_kernel transpose, copy;
    pk_map_kernel multiply;
    pk_encode_kernel bounds;
    pk_ref q, k, v, mask, y;
    int64_t queries, keys, depth, width; // width is that of v and y
    int64_t visible;                     // the keys that the first query sees
    float scale;
    int32_t blind_is_nan;      // a query that sees no key gives NaN, and not zeros
    int32_t only_adds;         // the mask hides nothing
    int32_t clears_nan;        // a query whose weights are NaN gives zeros
    int32_t prefetches;        // the next unit's operands
    pk_attention_strides rows; // along the queries, or for k and v along the keys
    int64_t head_rank, head_sizes[PK_ATTENTION_RANK];
    pk_attention_strides heads[PK_ATTENTION_RANK];
    int64_t unit_rows, tile_rows, block_keys;
    int64_t score_columns, mix_columns;        // of a panel
    const int64_t *key_starts, *packed_starts; // of the rows of k, and of the rows of one of its panels
    const float *zeros;
    int64_t packed_v_offset, scores_offset, totals_offset, statistics_offset; // in scratch, after packed k
} pk_attention_args;
