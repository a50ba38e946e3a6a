#define _GNU_SOURCE
#include "platform.h"
#include "pool.h"

void pk_run_timed(const pk_plan *plan, const uintptr_t *arrays, double *seconds_per_step) {
    char *slots[1 + plan->array_count];
    slots[0] = 0;
    for (int64_t i = 0; i < plan->array_count; i++)
        slots[1 + i] = *(char **)(arrays[i] + (uintptr_t)plan->data_offset);
    const pk_context context = {slots, slots[1] + plan->scratch_offset, 0};

    const uint64_t float_mode = pk_use_ieee_arithmetic();
    bool owns_pool = false;
    for (int64_t i = 0; i < plan->step_count; i++) {
        const pk_step *step = &plan->steps[i];
        const int64_t start = seconds_per_step ? nanoseconds() : 0;
        if (step->threads > 1 && (owns_pool || (owns_pool = pool_acquire())))
            pool_run(step, &context, plan->scratch_bytes);
        else
            step->task(args_for_this_core(step), &context, 0, step->units);
        if (seconds_per_step) seconds_per_step[i] = (double)(nanoseconds() - start) * 1e-9;
    }
    if (owns_pool) pool_release();
    pk_set_float_mode(float_mode);
}

void pk_run(const pk_plan *plan, const uintptr_t *arrays) { pk_run_timed(plan, arrays, 0); }
