// Every multiply-add needs its own load of x, so loads bound the speed. Indices and weights are therefore
// loaded four at a time, and taken apart in registers.
#include "pykernels/contracts/sparse.h"
#include "pykernels/simd/lanes.h"

enum { TEAM = PK_SPARSE_TEAM, MAX_VECTORS = 6, PREFETCH_BYTES = 1024 };
typedef vf32 channel_sums[MAX_VECTORS];

PK_INLINE void start_team(int block, int vectors, const pk_sparse_call *call, const pk_sparse_row *rows,
                          channel_sums *sums) {
    if (call->bias) {
        PK_UNROLLED(c, TEAM)
            PK_UNROLLED(v, vectors) sums[c][v] = vsplat(call->bias[rows[c / block].channel + c % block]);
        if (!call->addend) return;
    }
    PK_UNROLLED(c, TEAM) {
        const char *addend = call->addend + (rows[c / block].channel + c % block) * call->addend_stride;
        PK_UNROLLED(v, vectors) {
            const vf32 added = vload(PK_f32, addend + v * PK_VECTOR_BYTES);
            sums[c][v] = call->bias ? sums[c][v] + added : added;
        }
    }
}

PK_INLINE void add_entry(int block, int vectors, const char *x, const vf32 *weights, channel_sums *sums) {
    PK_UNROLLED(v, vectors) {
        const vf32 pixels = vload(PK_f32, x + v * PK_VECTOR_BYTES);
        PK_UNROLLED(b, block) sums[b][v] = vfma(pixels, weights[b], sums[b][v]);
    }
}

// Returns the next team's entries.
PK_INLINE const char *multiply_team(int block, int vectors, const pk_sparse_call *call,
                                    const pk_sparse_row *rows, const char *entries) {
    const int members = TEAM / block, index_bytes = block == 1 ? 8 : 4;
    channel_sums sums[TEAM];
    vf32 weights[TEAM];
    start_team(block, vectors, call, rows, sums);
    for (int32_t left = rows[0].count; left > 0; left--, entries += index_bytes + 4 * TEAM) {
        uint64_t indices = 0;
        memcpy(&indices, entries, (size_t)index_bytes);
        __builtin_prefetch(entries + PREFETCH_BYTES);
        const vf32 quad = vload_quad(entries + index_bytes);
        PK_UNROLLED(r, members) {
            PK_UNROLLED(b, block) weights[b] = vsplat_from_quad(quad, r * block + b);
            add_entry(block, vectors, call->x + (int64_t)(indices >> 16 * r & 0xffff) * call->x_stride,
                      weights, sums + r * block);
        }
    }
    if (rows[members - 1].count > rows[0].count) {
        PK_UNROLLED(r, members) {
            for (int32_t left = rows[r].count - rows[0].count; left > 0; left--, entries += 4 + 4 * block) {
                PK_UNROLLED(b, block) weights[b] = vbroadcast(PK_f32, entries + 4 + 4 * b);
                add_entry(block, vectors, call->x + *(const uint32_t *)entries * call->x_stride, weights,
                          sums + r * block);
            }
        }
    }
    PK_UNROLLED(c, TEAM) {
        char *y = call->y + (rows[c / block].channel + c % block) * call->y_stride;
        PK_UNROLLED(v, vectors)
            vstore(PK_f32, y + v * PK_VECTOR_BYTES,
                   vclamp(sums[c][v], vsplat(call->low), vsplat(call->high)));
    }
    return entries;
}

PK_INLINE void multiply_strip(int block, int vectors, const pk_sparse_call *shared) {
    const pk_sparse_call call = *shared; // stores could alias *shared, which would reload every field
    const char *entries = call.entries;
    for (const pk_sparse_row *rows = call.rows; rows < call.rows + call.row_count; rows += TEAM / block)
        entries = multiply_team(block, vectors, &call, rows, entries);
}

#define WIDTH(block, most, vectors)                                                                          \
    if (vectors <= most && PK_CEIL_DIV(call->pixels, PK_LANES) == vectors)                                   \
        multiply_strip(block, vectors, call);

// clang-format off
#define SPARSE(size, most)                                                                                   \
    PK_KERNEL(sparse, f32, block##size, block = size, strip = most * PK_LANES) {                             \
        WIDTH(size, most, 1) WIDTH(size, most, 2) WIDTH(size, most, 3)                                       \
        WIDTH(size, most, 4) WIDTH(size, most, 5) WIDTH(size, most, 6)                                       \
    }
// clang-format on

#if PK_REGISTERS >= 32
SPARSE(1, 6)
SPARSE(2, 6)
SPARSE(4, 6)
#else
SPARSE(1, 3)
SPARSE(2, 3)
SPARSE(4, 2)
#endif
