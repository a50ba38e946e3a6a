// What Winograd's and Strassen's methods share: transform a block of tiles into positions, multiply each
// position by its own weights with the gemm kernel, and transform back.
// A unit is one block and one panel; panels vary fastest.
#pragma once
#include "gemm.h"
#include "pykernels/contracts/winograd.h"

typedef struct {
    pk_gemm_args direct; // the same work by plain gemm. It names the operands, and redoes rejected tiles
    pk_winograd_kernel input, output;
    pk_gemm_kernel product;
    int64_t tile, span; // a tile's side, in outputs and in inputs
    int64_t tiles, blocks, panels, positions, depth;
    pk_ref weights; // [panel][position][weight_bytes]
    int64_t weight_bytes;
    pk_ref zeros; // a panel's worth
    // In scratch: the transformed inputs, then their products, then the direct method's own.
    int64_t input_tile_stride, input_position_stride;
    int64_t product_offset, product_tile_stride, product_position_stride, direct_offset;
} pk_bilinear_args;

typedef pk_bilinear_args pk_winograd_args, pk_strassen_args;

// Transforms tiles [first, first + count), into positions or out of one panel's products.
typedef void (*pk_transform)(const pk_bilinear_args *, const pk_context *, int64_t first, int64_t count,
                             int64_t panel);

void pk_bilinear_run(const pk_bilinear_args *args, const pk_context *context, int64_t begin, int64_t end,
                     pk_transform inputs, pk_transform outputs);

// Computes some rows and panels by the direct method.
void pk_bilinear_redo(const pk_bilinear_args *args, const pk_context *context, int64_t row, int64_t rows,
                      int64_t panel, int64_t panels);

// Transforms [panel][side][side][bytes] of weights into [panel][position][position_bytes]. A unit is one
// panel.
typedef struct {
    pk_winograd_kernel kernel;
    pk_ref taps, positions;
    int64_t side, bytes, position_count, position_bytes;
} pk_bilinear_weights_args;
