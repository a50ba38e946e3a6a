// Between floats and codes of 1, 2 or 4 bytes. XOR with the sign bit makes signed codes unsigned.
#include "rows.h"

PK_INLINE vi32 load_codes(int bytes, pk_block block, int64_t row, int64_t column, int64_t count) {
    const char *p = row_of(block, row) + column * block.column_stride;
    if (!block.column_stride)
        return bytes == 4 ? vsplat_word(p) : vsplat_int(bytes == 2 ? *(const uint16_t *)p : (uint8_t)*p);
    if (bytes == 2) return __builtin_convertvector(vload_half(p, 2 * count), vi32);
    return bytes == 1 ? vload_codes(p, count) : (vi32)vload_first(PK_f32, p, count);
}

PK_INLINE vf32 load_floats(pk_float type, pk_block block, int64_t row, int64_t column, int64_t count) {
    const char *line = row_of(block, row);
    return block.column_stride ? vload_first(type, line + column * type, count) : vbroadcast(type, line);
}

PK_INLINE vf32 without_nan(vf32 x) { return (vf32)((vi32)x & (x == x)); }

// The bits of x / scale, within 256 of zero. One correction by the exact remainder makes the product with the
// reciprocal correctly rounded, provided that nothing overflows or underflows.
PK_INLINE vf32 divide_by_reciprocal(vf32 x, vf32 scale) {
    x = vclamp(x, -256 * scale, 256 * scale);
    const vf32 reciprocal = 1 / scale, estimate = x * reciprocal;
    return vfma(vfma(-estimate, scale, x), reciprocal, estimate);
}

typedef enum { PK_quantize, PK_dequantize } direction;

PK_INLINE void convert_piece(direction way, pk_float type, int bytes, const pk_map_call *call, int64_t row,
                             int64_t column, int64_t count) {
    const int32_t sign = (int32_t)call->params[0];
    const vf32 scale = load_floats(PK_f32, call->x[1], row, column, count);
    const vi32 zero_point = (load_codes(bytes, call->x[2], row, column, count) ^ sign) - sign;
    char *y = row_of(call->y, row);
    if (way == PK_dequantize) {
        const vi32 codes = (load_codes(bytes, call->x[0], row, column, count) ^ sign) - sign;
        vstore_first(type, y + column * type, vto_float((vi32)((vu32)codes - (vu32)zero_point)) * scale,
                     count);
        return;
    }
    const vf32 ratios = without_nan(load_floats(type, call->x[0], row, column, count) / scale),
               zero = vto_float(zero_point);
    const vi32 codes =
        vround_to_int(vclamp(ratios, call->params[1] - zero, call->params[2] - zero)) + zero_point;
    if (bytes == 1)
        vstore_codes(y + column, codes, count);
    else
        vstore_half(y + 2 * column, __builtin_convertvector(codes, vhalf), 2 * count);
}

// With one scale for the row, four vectors narrow together.
PK_INLINE void quantize_row_to_bytes(pk_float type, int multiplies, const pk_map_call *call, int64_t row) {
    const int32_t sign = (int32_t)call->params[0], low = (int32_t)call->params[1],
                  high = (int32_t)call->params[2];
    const int32_t zero_point = ((uint8_t)*row_of(call->x[2], row) ^ sign) - sign;
    const vf32 scale = load_floats(PK_f32, call->x[1], row, 0, 1);
    const vnarrowing target = {(vi32)((vi16){0} + (int16_t)(zero_point - low)),
                               (vi32)((vu8){0} + (uint8_t)(high - low)), (vi32)((vu8){0} + (uint8_t)low)};
    FOR_PIECES(call->columns, PK_VECTOR_BYTES, {
        vi32 steps[4];
        PK_UNROLLED(i, 4) {
            const vf32 x = load_floats(type, call->x[0], row, column + i * PK_LANES, count - i * PK_LANES);
            // The divider and the multipliers work side by side. Overflow below zero keeps its sign.
            steps[i] = vround_to_int(multiplies && i % 2 ? without_nan(divide_by_reciprocal(x, scale))
                                                         : vat_most(vsplat(256), without_nan(x / scale)));
        }
        vstore_first_bytes(row_of(call->y, row) + column, vto_memory_order(vnarrow(steps, 4, target)), count);
    });
}

PK_INLINE void convert(direction way, pk_float type, int bytes, const pk_map_call *call) {
    const pk_map_call held = *call;
    for (int64_t row = 0; row < held.rows; row++) {
        if (held.x[1].column_stride || held.x[2].column_stride) {
            FOR_PIECES(held.columns, PK_LANES, convert_piece(way, type, bytes, &held, row, column, count));
        } else if (way == PK_quantize && bytes == 1 && held.columns >= PK_VECTOR_BYTES &&
                   held.x[0].column_stride) {
            const float scale = load_floats(PK_f32, held.x[1], row, 0, 1)[0];
            if (FMA_IS_FUSED && scale > 0x1p-60f && scale < 0x1p60f)
                quantize_row_to_bytes(type, 1, &held, row);
            else
                quantize_row_to_bytes(type, 0, &held, row);
        } else { // Copies of the parameters, which no store can change, stay in registers.
            _Alignas(4) char scale[sizeof(float)], zero_point[sizeof(int32_t)];
            memcpy(scale, row_of(held.x[1], row), sizeof scale);
            memcpy(zero_point, row_of(held.x[2], row), (size_t)bytes);
            pk_map_call uniform = held;
            uniform.x[1] = (pk_block){scale, 0, 0}, uniform.x[2] = (pk_block){zero_point, 0, 0};
            FOR_PIECES(held.columns, PK_LANES, convert_piece(way, type, bytes, &uniform, row, column, count));
        }
    }
}

#define CONVERT(type, way, bits)                                                                             \
    PK_KERNEL(codes, way##_##type##_x##bits, vector) { convert(PK_##way, PK_##type, bits / 8, call); }

PK_FOR_FLOATS(CONVERT, quantize, 8)
PK_FOR_FLOATS(CONVERT, quantize, 16)
PK_FOR_FLOATS(CONVERT, dequantize, 8)
PK_FOR_FLOATS(CONVERT, dequantize, 16)
PK_FOR_FLOATS(CONVERT, dequantize, 32)
