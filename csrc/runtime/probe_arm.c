// Programs may not read the processor's ID registers on every system, so this asks the OS.
#define _DARWIN_C_SOURCE
#include "pykernels/runtime.h"
#ifdef __aarch64__
#include <stdio.h>
#include <string.h>

#if defined(__APPLE__)
#include <sys/sysctl.h>

// A name that the system lacks reads as zero.
static int64_t system_number(const char *name) {
    int64_t value = 0;
    sysctlbyname(name, &value, &(size_t){sizeof value}, 0, 0);
    return value;
}

static int has_dotprod(void) { return system_number("hw.optional.arm.FEAT_DotProd") != 0; }
static int has_i8mm(void) { return system_number("hw.optional.arm.FEAT_I8MM") != 0; }

static void describe(pk_cpu *cpu) {
    sysctlbyname("machdep.cpu.brand_string", cpu->name, &(size_t){sizeof cpu->name - 1}, 0, 0);
    cpu->caches[0] = system_number("hw.perflevel0.l1dcachesize");
    cpu->caches[1] = cpu->caches[2] = system_number("hw.perflevel0.l2cachesize");
}
#elif defined(__linux__)
#include <sys/auxv.h>

enum { DOTPROD_BIT = 20, I8MM_BIT = 13 }; // older C libraries do not name these

static int has_dotprod(void) { return getauxval(AT_HWCAP) >> DOTPROD_BIT & 1; }
static int has_i8mm(void) { return getauxval(AT_HWCAP2) >> I8MM_BIT & 1; }

// The number that starts one of the first core's cache files, or zero.
static int cache_number(int index, const char *name) {
    char path[80];
    int value = 0;
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu0/cache/index%d/%s", index, name);
    FILE *file = fopen(path, "r");
    if (!file) return 0;
    if (fscanf(file, "%d", &value) != 1) value = 0;
    fclose(file);
    return value;
}

// A level's data cache is listed ahead of its instruction cache.
static void describe(pk_cpu *cpu) {
    for (int index = 0, level; (level = cache_number(index, "level")) >= 1 && level <= 3; index++)
        if (!cpu->caches[level - 1]) cpu->caches[level - 1] = 1024ll * cache_number(index, "size");
}
#else
#error "on AArch64, pykernels runs on Linux and macOS"
#endif

void pk_probe_cpu(pk_cpu *cpu) {
    memset(cpu, 0, sizeof *cpu);
    snprintf(cpu->features, sizeof cpu->features, "neon %s%s", has_dotprod() ? "dotprod " : "",
             has_i8mm() ? "i8mm " : "");
    describe(cpu);
}
#endif
