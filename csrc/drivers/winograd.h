// A 3x3 convolution by Winograd's method: transform a block of tiles, multiply each position by its own
// weights with the gemm kernel, and transform back. A unit is one block and one panel; panels vary fastest.
#pragma once
#include "gemm.h"
#include "pykernels/contracts/winograd.h"

typedef struct {
    pk_gemm_args direct; // the same convolution by gemm. It names the operands, and redoes non-finite tiles
    pk_winograd_kernel input, output;
    pk_gemm_kernel product;
    int64_t tile, tiles, blocks;
    pk_ref weights; // [panel][position][weight_bytes]
    int64_t weight_bytes, panel_columns, tile_rows;
    pk_ref zeros; // a panel's worth
    // In scratch: the transformed inputs, then their products, then the direct method's own.
    int64_t input_tile_stride, input_position_stride;
    int64_t product_offset, product_tile_stride, product_position_stride, direct_offset;
} pk_winograd_args;

// Transforms [panel][3][3][bytes] of weights into [panel][position][bytes]. A unit is one panel.
typedef struct {
    pk_winograd_kernel kernel;
    pk_ref taps, positions;
    int64_t bytes, position_count;
} pk_winograd_weights_args;
