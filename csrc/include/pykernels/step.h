// The step ABI: all that the executor and a driver know about each other.
#pragma once
#include <stdint.h>

enum { PK_ABI_VERSION = 1 };

#ifndef PK_EXPORT
#define PK_EXPORT __attribute__((visibility("default")))
#endif

// Where a tensor starts. Slot 0 has address zero, so it holds constants and absent tensors.
typedef struct {
    int64_t slot, offset;
} pk_ref;

typedef struct {
    char *const *slots;
    char *scratch;     // this thread's own, aligned to 64 bytes
    int32_t continues; // this thread's last range in this step ended where this one begins
} pk_context;

// Does units [begin, end) of a step. Other threads may be doing other units.
typedef void (*pk_task)(const void *args, const pk_context *context, int64_t begin, int64_t end);

#define PK_AT(context, ref) ((char *)((uintptr_t)(context)->slots[(ref).slot] + (uintptr_t)(ref).offset))

// Defines the task of driver `name`, whose arguments are a pk_<name>_args.
#define PK_DRIVER(name)                                                                                      \
    static void name##_units(const pk_##name##_args *, const pk_context *, int64_t, int64_t);                \
    PK_EXPORT void pk_##name##_task(const void *args, const pk_context *context, int64_t begin,              \
                                    int64_t end) {                                                           \
        name##_units(args, context, begin, end);                                                             \
    }                                                                                                        \
    static void name##_units(const pk_##name##_args *args, const pk_context *context, int64_t begin,         \
                             int64_t end)

#define PK_MIN(a, b) ((a) < (b) ? (a) : (b))
#define PK_MAX(a, b) ((a) > (b) ? (a) : (b))
#define PK_CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
