// Between a few planes and their interleaved form. Elements of 4 bytes or more move as lanes. Smaller ones
// move within chunks, and the chunks as lanes.
#include "pykernels/contracts/move.h"
#include "pykernels/simd/bytes.h"

enum { MAX_PLANES = 4 };

// Where each item of vector v comes from, for vectors of `length` items and elements of `span` items.
#define SOURCES(zips, planes, length, span, item, v)                                                         \
    ((zips) ? ((item) + (v) * (length)) / (span) % (planes) * (length) +                                     \
                  ((item) + (v) * (length)) / (span) / (planes) * (span) + (item) % (span)                   \
            : ((item) / (span) * (planes) + (v)) * (span) + (item) % (span))

PK_INLINE void move_lanes(int zips, int planes, int size, vbytes *x) {
    vbytes moved[MAX_PLANES];
    PK_UNROLLED(v, planes)
        moved[v] = vpick_lanes(planes, x,
                               SOURCES(zips, planes, PK_LANES, size < 4 ? 4 : size / 4, vlane_numbers(), v));
    PK_UNROLLED(v, planes) x[v] = moved[v];
}

PK_INLINE void move_bytes(int zips, uint8_t planes, uint8_t size, vbytes *x) {
    vbytes moved[MAX_PLANES];
    PK_UNROLLED(v, planes) {
        const vbytes item = vbyte_numbers() % 16, number = (vbytes){0} + (uint8_t)v;
        moved[v] = vpick_bytes(planes, x, SOURCES(zips, planes, 16, size, item, number));
    }
    PK_UNROLLED(v, planes) x[v] = moved[v];
}

// `bytes` of each plane.
PK_INLINE void zip_vectors(int planes, int size, const char *const *x, char *y, int64_t done, int64_t bytes) {
    vbytes parts[MAX_PLANES];
    PK_UNROLLED(v, planes) parts[v] = vload_raw(size, x[v] + done, bytes);
    if (size < 4) move_bytes(1, (uint8_t)planes, (uint8_t)size, parts);
    move_lanes(1, planes, size, parts);
    PK_UNROLLED(v, planes)
        vstore_raw(size, y + done * planes + v * PK_VECTOR_BYTES, parts[v],
                   bytes * planes - v * PK_VECTOR_BYTES);
}

PK_INLINE void zip(int planes, int size, const pk_move_call *call) {
    const char *x[MAX_PLANES];
    PK_UNROLLED(v, planes) x[v] = call->x + call->x_columns[v];
    char *y = call->y;
    const int64_t bytes = call->rows * size;
    if (bytes < PK_VECTOR_BYTES) {
        zip_vectors(planes, size, x, y, 0, bytes);
        return;
    }
    for (int64_t done = 0; done < bytes; done += PK_VECTOR_BYTES)
        zip_vectors(planes, size, x, y, PK_MIN(done, bytes - PK_VECTOR_BYTES), PK_VECTOR_BYTES);
}

// `bytes` of each plane that is wanted, from `readable` bytes of x.
PK_INLINE void unzip_vectors(int planes, int size, const char *x, char *const *y, int64_t wanted,
                             int64_t done, int64_t bytes, int64_t readable) {
    vbytes parts[MAX_PLANES];
    PK_UNROLLED(v, planes)
        parts[v] = vload_raw(size, x + done * planes + v * PK_VECTOR_BYTES, readable - v * PK_VECTOR_BYTES);
    move_lanes(0, planes, size, parts);
    if (size < 4) move_bytes(0, (uint8_t)planes, (uint8_t)size, parts);
    PK_UNROLLED(v, planes)
        if (v < wanted) vstore_raw(size, y[v] + done, parts[v], bytes);
}

PK_INLINE void unzip(int planes, int size, const pk_move_call *call) {
    const char *x = call->x;
    const int64_t wanted = call->rows, bytes = call->columns * size, missing = (planes - wanted) * size;
    char *y[MAX_PLANES];
    PK_UNROLLED(v, planes) y[v] = call->y + call->y_rows[v < wanted ? v : 0];
    int64_t done = 0;
    for (; done + PK_VECTOR_BYTES + (missing > 0) <= bytes; done += PK_VECTOR_BYTES)
        unzip_vectors(planes, size, x, y, wanted, done, PK_VECTOR_BYTES, planes * PK_VECTOR_BYTES);
    if (done < bytes)
        unzip_vectors(planes, size, x, y, wanted, done, bytes - done, (bytes - done) * planes - missing);
}

#define INTERLEAVE(planes, bits)                                                                             \
    PK_KERNEL(move, zip##planes##_x##bits, vector) { zip(planes, bits / 8, call); }                          \
    PK_KERNEL(move, unzip##planes##_x##bits, vector) { unzip(planes, bits / 8, call); }
#define INTERLEAVE_SIZES(planes)                                                                             \
    INTERLEAVE(planes, 8) INTERLEAVE(planes, 16) INTERLEAVE(planes, 32) INTERLEAVE(planes, 64)

INTERLEAVE_SIZES(2)
INTERLEAVE_SIZES(3)
INTERLEAVE_SIZES(4)
