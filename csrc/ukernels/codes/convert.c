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

// Where the parameters hold for a whole row, these loads leave the loop.
#define FOR_ELEMENTS(bytes, ...)                                                                             \
    const pk_map_call held = *call;                                                                          \
    const int32_t sign = (int32_t)held.params[0];                                                            \
    for (int64_t row = 0; row < held.rows; row++) {                                                          \
        if (!held.x[1].column_stride && !held.x[2].column_stride) {                                          \
            const vf32 scale = load_floats(PK_f32, held.x[1], row, 0, 1);                                    \
            const vi32 zero_point = load_codes(bytes, held.x[2], row, 0, 1) ^ sign;                          \
            FOR_PIECES(held.columns, PK_LANES, __VA_ARGS__);                                                 \
        } else {                                                                                             \
            FOR_PIECES(held.columns, PK_LANES, {                                                             \
                const vf32 scale = load_floats(PK_f32, held.x[1], row, column, count);                       \
                const vi32 zero_point = load_codes(bytes, held.x[2], row, column, count) ^ sign;             \
                __VA_ARGS__;                                                                                 \
            });                                                                                              \
        }                                                                                                    \
    }

PK_INLINE void quantize(pk_float type, int bytes, const pk_map_call *call){
    FOR_ELEMENTS(bytes,
                 {
                     const vf32 ratio = load_floats(type, held.x[0], row, column, count) / scale;
                     const vf32 zero = vto_float(zero_point - sign),
                                number = (vf32)((vi32)ratio & (ratio == ratio));
                     const vi32 code =
                         vround_to_int(vclamp(number, held.params[1] - zero, held.params[2] - zero)) +
                         (zero_point - sign);
                     char *y = row_of(held.y, row) + column * bytes;
                     if (bytes == 1)
                         vstore_codes(y, code, count);
                     else
                         vstore_half(y, __builtin_convertvector(code, vhalf), 2 * count);
                 })}

PK_INLINE void dequantize(pk_float type, int bytes, const pk_map_call *call){
    FOR_ELEMENTS(bytes,
                 {
                     const vi32 steps =
                         vadd_wrapping(load_codes(bytes, held.x[0], row, column, count) ^ sign, -zero_point);
                     vstore_first(type, row_of(held.y, row) + column * type, vto_float(steps) * scale, count);
                 })}

#define CONVERT(type, direction, bits)                                                                       \
    PK_KERNEL(codes, direction##_##type##_x##bits, vector) { direction(PK_##type, bits / 8, call); }

PK_FOR_FLOATS(CONVERT, quantize, 8) PK_FOR_FLOATS(CONVERT, quantize, 16) PK_FOR_FLOATS(CONVERT, dequantize, 8)
    PK_FOR_FLOATS(CONVERT, dequantize, 16) PK_FOR_FLOATS(CONVERT, dequantize, 32)
