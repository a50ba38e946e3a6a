// The thread's floating-point mode. A step starts with IEEE arithmetic, which rounds to nearest and keeps
// subnormals. Some CPUs multiply those a hundred times slower, so a driver of products flushes them, and
// restores the mode before it returns.
#pragma once
#include <stdint.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
enum { PK_FLUSH_BITS = 0x8040, PK_ROUNDING_BITS = 0x6000 };
static inline uint64_t pk_get_float_mode(void) { return _mm_getcsr(); }
static inline void pk_set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
#elif defined(__aarch64__)
enum { PK_FLUSH_BITS = 1 << 24, PK_ROUNDING_BITS = 3 << 22 };
static inline uint64_t pk_get_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void pk_set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
#error "pykernels runs on x86-64 and AArch64"
#endif

// These two return the mode to restore.
static inline uint64_t pk_use_ieee_arithmetic(void) {
    const uint64_t mode = pk_get_float_mode(), unwanted = mode & (PK_FLUSH_BITS | PK_ROUNDING_BITS);
    if (unwanted) pk_set_float_mode(mode ^ unwanted);
    return mode;
}

static inline uint64_t pk_flush_subnormals_if(int flushes) {
    const uint64_t mode = pk_get_float_mode();
    if (flushes) pk_set_float_mode(mode | PK_FLUSH_BITS);
    return mode;
}
