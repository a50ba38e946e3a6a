// Checks a call's inputs against a plan. Python takes longer to do so than a small operator takes to run.
#include "pykernels/runtime.h"
#include <stdbool.h>
#include <string.h>

// What follows the object header of an ndarray. NumPy's C ABI fixes it.
typedef struct {
    char *data;
    int rank;
    const int64_t *shape, *strides;
    const void *base, *dtype;
} array_fields;

static bool matches(const pk_guard *guard, const pk_layout *layout, uintptr_t object) {
    const array_fields *array = (const array_fields *)(object + (uintptr_t)guard->plan->data_offset);
    const uintptr_t type = ((const uintptr_t *)array)[-1]; // the header ends with it
    if (type != guard->array_type || (uintptr_t)array->dtype != layout->dtype || array->rank != layout->rank)
        return false;
    for (int axis = 0; axis < array->rank; axis++)
        if (array->shape[axis] != layout->shape[axis] || array->strides[axis] != layout->strides[axis])
            return false;
    return !((uintptr_t)array->data & layout->alignment_mask);
}

int pk_run_if_matching(const pk_guard *guard, uintptr_t inputs, uintptr_t output) {
    const int64_t count = *(const int64_t *)(inputs + (uintptr_t)guard->plan->data_offset);
    if (count != guard->plan->array_count - 2) return 0;
    uintptr_t arrays[count + 2];
    memcpy(arrays + 1, (const void *)(inputs + guard->items_offset), (size_t)count * sizeof *arrays);
    for (int64_t i = 0; i < count; i++)
        if (!matches(guard, &guard->layouts[i], arrays[1 + i])) return 0;
    arrays[0] = arrays[count + 1] = output; // the plan needs no workspace, so any array will do
    pk_run(guard->plan, arrays);
    return 1;
}
