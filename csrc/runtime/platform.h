// The few things that differ between processors and that C11 does not name.
#pragma once
#include "pykernels/float_mode.h"
#include <stdint.h>
#include <time.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
static inline void relax(void) { _mm_pause(); }
#elif defined(__aarch64__)
static inline void relax(void) { __asm__ volatile("yield"); }
#endif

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
