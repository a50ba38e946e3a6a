#pragma once
#include "pykernels/runtime.h"
#include <stdbool.h>

// One caller at a time owns the pool. The others run their steps alone.
bool pool_acquire(void);
void pool_release(void);

// Runs a step on the caller and the workers. Thread t's scratch is t * scratch_bytes past the caller's.
void pool_run(const pk_step *step, const pk_context *caller, int64_t scratch_bytes);
