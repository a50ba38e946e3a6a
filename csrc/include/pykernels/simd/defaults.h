// Plain-C forms of the primitives. An ISA header replaces one by defining a macro of its name.
#pragma once

#ifndef PK_MASKED_ACCESS
#define PK_MASKED_ACCESS 0
#endif

#ifndef vfma
PK_INLINE vf32 vfma(vf32 a, vf32 b, vf32 c) { return a * b + c; }
#endif

// One-sided clamps that keep a NaN in x. The bound is not NaN.
#ifndef vat_least
PK_INLINE vf32 vat_least(vf32 bound, vf32 x) { return vselect(bound > x, bound, x); }
PK_INLINE vf32 vat_most(vf32 bound, vf32 x) { return vselect(bound < x, bound, x); }
#endif

// NaN on either side gives NaN.
#ifndef vmax
PK_INLINE vf32 vmax(vf32 a, vf32 b) { return vselect(a != a, a, vat_least(a, b)); }
PK_INLINE vf32 vmin(vf32 a, vf32 b) { return vselect(a != a, a, vat_most(a, b)); }
#endif

// Partial accesses touch only the first `count` items, from none to a whole vector. Loads zero the rest.
#ifndef vload_bytes
typedef uint64_t vwords __attribute__((vector_size(PK_VECTOR_BYTES)));

// Up to eight bytes, as two accesses that may overlap.
PK_INLINE uint64_t load_word_part(const char *p, int64_t count) {
    PK_UNROLLED(level, 4) {
        const int size = 8 >> level;
        uint64_t first = 0, last = 0;
        if (count < size) continue;
        memcpy(&first, p, size);
        if (size == 8) return first;
        memcpy(&last, p + count - size, size);
        return first | last << 8 * (count - size);
    }
    return 0;
}

PK_INLINE void store_word_part(char *p, uint64_t word, int64_t count) {
    PK_UNROLLED(level, 4) {
        const int size = 8 >> level;
        if (count < size) continue;
        memcpy(p, &word, size);
        if (size < 8) memcpy(p + count - size, &(uint64_t){word >> 8 * (count - size)}, size);
        return;
    }
}

// These call nothing, so their callers keep their sums in registers.
static __attribute__((noinline, unused)) vi32 vload_bytes(const void *p, int64_t count) {
    vwords x = {0};
    PK_UNROLLED(i, PK_VECTOR_BYTES / 8) {
        if (count <= 8 * i) break;
        x[i] = load_word_part((const char *)p + 8 * i, count - 8 * i);
    }
    return (vi32)x;
}

static __attribute__((noinline, unused)) void vstore_bytes(void *p, vi32 x, int64_t count) {
    PK_UNROLLED(i, PK_VECTOR_BYTES / 8) {
        if (count <= 8 * i) break;
        store_word_part((char *)p + 8 * i, ((vwords)x)[i], count - 8 * i);
    }
}
#endif

#ifndef vload_lanes
PK_INLINE vf32 vload_lanes(const void *p, int64_t count) { return (vf32)vload_bytes(p, 4 * count); }
PK_INLINE void vstore_lanes(void *p, vf32 x, int64_t count) { vstore_bytes(p, (vi32)x, 4 * count); }
#endif

#ifndef vload_halves
typedef union {
    vi32 whole;
    vhalf low;
} vhalf_holder;
PK_INLINE vhalf vload_halves(const void *p, int64_t count) {
    return (vhalf_holder){vload_bytes(p, 2 * count)}.low;
}
PK_INLINE void vstore_halves(void *p, vhalf h, int64_t count) {
    vhalf_holder holder = {{0}};
    holder.low = h;
    vstore_bytes(p, holder.whole, 2 * count);
}
#endif

#ifndef vwiden_f16
static __attribute__((noinline, unused)) vf32 vwiden_f16(vhalf h) {
    vu32 bits = __builtin_convertvector(h, vu32), magnitude = bits & 0x7fff;
    vu32 rebiased = (magnitude << 13) + (112u << 23);
    rebiased |= (vu32)(magnitude >= 0x7c00) & 0x7f800000;
    vf32 subnormal = __builtin_convertvector((vi32)magnitude, vf32) * 0x1p-24f;
    return (vf32)((vu32)vselect(magnitude < 0x400, subnormal, (vf32)rebiased) | (bits & 0x8000) << 16);
}

static __attribute__((noinline, unused)) vhalf vnarrow_f16(vf32 x) {
    vu32 magnitude = (vu32)x & 0x7fffffff;
    vu32 normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    // Beside 0.5, a float's last bit is worth 2^-24: the sum rounds to a half's subnormal grid.
    vu32 subnormal = (vu32)((vf32)magnitude + 0.5f) - 0x3f000000;
    vu32 special = 0x7c00 | ((vu32)(magnitude > 0x7f800000) & 0x200);
    vf32 finite = vselect(magnitude < 113u << 23, (vf32)subnormal, (vf32)normal);
    vu32 bits = (vu32)vselect(magnitude >= 143u << 23, (vf32)special, finite);
    return __builtin_convertvector(bits | ((vu32)x >> 16 & 0x8000), vhalf);
}
#endif
