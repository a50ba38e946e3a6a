// The few things that differ between processors and that C11 does not name.
#pragma once
#include <stdint.h>
#include <time.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
enum { FLUSH_SUBNORMALS = 0x8040, ROUNDING_MODE = 0x6000 };
static inline uint64_t get_float_mode(void) { return _mm_getcsr(); }
static inline void set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
static inline void relax(void) { _mm_pause(); }
#elif defined(__aarch64__)
enum { FLUSH_SUBNORMALS = 1 << 24, ROUNDING_MODE = 3 << 22 };
static inline uint64_t get_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
static inline void relax(void) { __asm__ volatile("yield"); }
#else
#error "pykernels runs on x86-64 and AArch64"
#endif

// Rounds to nearest and flushes subnormals. Returns the mode to restore.
static inline uint64_t enter_kernel_float_mode(void) {
    uint64_t mode = get_float_mode();
    set_float_mode((mode | FLUSH_SUBNORMALS) & ~(uint64_t)ROUNDING_MODE);
    return mode;
}

#ifdef __linux__
#include <sched.h>
static inline unsigned current_core(void) { return (unsigned)sched_getcpu(); }

// Moves this thread off `core` if it is there and `threads` could each have their own. It stays unpinned.
static inline void leave_core(unsigned core, int threads) {
    cpu_set_t allowed, others;
    if (current_core() != core || sched_getaffinity(0, sizeof allowed, &allowed) ||
        CPU_COUNT(&allowed) < threads)
        return;
    others = allowed;
    CPU_CLR(core, &others);
    if (!sched_setaffinity(0, sizeof others, &others)) sched_setaffinity(0, sizeof allowed, &allowed);
}
#else
static inline void leave_core(unsigned core, int threads) { (void)core, (void)threads; }
static inline unsigned current_core(void) { return 0; }
#endif

static inline int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ll + now.tv_nsec;
}
