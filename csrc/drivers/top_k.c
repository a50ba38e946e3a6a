#include "top_k.h"
#include <stdbool.h>

// The scratch holds `count` of these, as a heap with the worst on top.
typedef struct {
    int64_t key, place;
} entry;

// An integer that is higher for a better element.
static inline int64_t key_at(const pk_top_k_args *args, const char *x, int64_t index) {
    const int64_t flip = args->largest ? 0 : -1;
    if (!args->is_float) return ((const int64_t *)x)[index] ^ flip;
    const int32_t bits = ((const int32_t *)x)[index], magnitude = bits & INT32_MAX;
    return (magnitude > 0x7f800000 ? INT32_MAX : bits < 0 ? -magnitude : magnitude) ^ flip;
}

static inline bool is_worse(entry a, entry b) {
    return (a.key < b.key) | ((a.key == b.key) & (a.place > b.place));
}

static void sink(entry *heap, int64_t size, int64_t at, entry item) {
    for (int64_t child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && is_worse(heap[child + 1], heap[child]);
        if (!is_worse(heap[child], item)) break;
        heap[at] = heap[child];
    }
    heap[at] = item;
}

PK_DRIVER(top_k) {
    const char *x = PK_AT(context, args->x);
    const int64_t count = args->count;
    entry *heap = (entry *)context->scratch;
    for (int64_t row = begin; row < end; row++) {
        const int64_t start = row * args->length;
        for (int64_t i = count - 1; i >= 0; i--) sink(heap, count, i, (entry){key_at(args, x, start + i), i});
        for (int64_t i = count; i < args->length; i++) {
            const int64_t key = key_at(args, x, start + i);
            if (key > heap[0].key) sink(heap, count, 0, (entry){key, i});
        }
        int64_t *places = (int64_t *)PK_AT(context, args->places) + row * count;
        for (int64_t size = count - 1; size >= 0; size--) {
            places[size] = heap[0].place;
            sink(heap, size, 0, heap[size]);
        }
    }
}
