// What group kernels share, and the kernels that make short rows into one long one for them and the rest.
#include "groups.h"

PK_INLINE vi32 repeat_element(const char *p, int size) {
    typedef int64_t vi64 __attribute__((vector_size(PK_VECTOR_BYTES)));
    if (size == 8) return (vi32)((vi64){0} + *(const int64_t *)p);
    if (size == 4) return (vi32){0} + *(const int32_t *)p;
    return (vi32)((vu32){0} +
                  (size == 2 ? *(const uint16_t *)p * 0x10001u : *(const uint8_t *)p * 0x1010101u));
}

PK_INLINE void move_bytes(char *to, const char *from, int64_t bytes) {
    for (int64_t done = 0; done < bytes; done += PK_VECTOR_BYTES) {
        int64_t count = PK_MIN(bytes - done, PK_VECTOR_BYTES);
        vstore_bytes(to + done, vload_bytes(from + done, count), count);
    }
}

void pk_run_groups(const pk_map_call *call, group_function function, int arity, const int *sizes) {
    const int64_t groups = call->columns / GROUP, rest = call->columns % GROUP;
    vi32 spare[1 + PK_MAP_INPUTS][sizeof(int64_t)]; // a group for each operand
    for (int64_t row = 0; row < call->rows; row++) {
        const char *x[PK_MAP_INPUTS];
        int64_t steps[PK_MAP_INPUTS];
        char *y = call->y.data + row * call->y.row_stride;
        for (int i = 0; i < arity; i++) {
            x[i] = call->x[i].data + row * call->x[i].row_stride, steps[i] = call->x[i].column_stride * GROUP;
            if (steps[i]) continue;
            for (int v = 0; v < sizes[1 + i]; v++) spare[1 + i][v] = repeat_element(x[i], sizes[1 + i]);
            x[i] = (const char *)spare[1 + i];
        }
        function(y, x, steps, groups);
        if (!rest) continue;
        for (int i = 0; i < arity; i++) {
            if (!steps[i]) continue;
            for (int v = 0; v < sizes[1 + i]; v++) spare[1 + i][v] = (vi32){0};
            move_bytes((char *)spare[1 + i], x[i] + groups * steps[i], rest * sizes[1 + i]);
            x[i] = (const char *)spare[1 + i];
        }
        function((char *)spare[0], x, steps, 1);
        move_bytes(y + groups * GROUP * sizes[0], (const char *)spare[0], rest * sizes[0]);
    }
}

PK_INLINE vi32 load_part(int size, const char *p, int64_t bytes) {
    return size >= 4 ? (vi32)vload_lanes(p, bytes / 4) : vload_bytes(p, bytes);
}

PK_INLINE void spread(int size, const pk_map_call *call) {
    const pk_block x = call->x[0];
    const int64_t rows = call->rows, bytes = call->columns * size;
    // The last vector of each row goes first, so that what it writes too far is then written over.
    for (int64_t offset = (bytes - 1) / PK_VECTOR_BYTES * PK_VECTOR_BYTES; offset >= 0;
         offset -= PK_VECTOR_BYTES) {
        const int64_t count = PK_MIN(bytes - offset, PK_VECTOR_BYTES);
        const char *from = x.data;
        char *to = call->y.data + offset;
        if (x.column_stride)
            for (int64_t row = 0; row < rows; row++, from += x.row_stride, to += bytes)
                vstore(PK_f32, to, (vf32)load_part(size, from + offset, count));
        else
            for (int64_t row = 0; row < rows; row++, from += x.row_stride, to += bytes)
                vstore(PK_f32, to, (vf32)repeat_element(from, size));
    }
}

PK_KERNEL(spread, x8, vector) { spread(1, call); }
PK_KERNEL(spread, x16, vector) { spread(2, call); }
PK_KERNEL(spread, x32, vector) { spread(4, call); }
PK_KERNEL(spread, x64, vector) { spread(8, call); }
