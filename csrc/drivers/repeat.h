// Runs a list of steps once for each position of a sequence. The steps address tensors through slots of
// their own, called cursors, which advance between positions. It has one unit; threads share out the steps
// within.
#pragma once
#include "pykernels/step.h"

enum { PK_REPEAT_STEPS = 32, PK_REPEAT_CURSORS = 16 };

typedef struct {
    int64_t positions;
    int64_t step_count, cursor_count;
    struct {
        struct {
            pk_task task;
            const void *args;
        } step;
        int64_t units;
        int32_t chunks, threads;
    } steps[PK_REPEAT_STEPS];
    struct {
        pk_ref start;
        int64_t stride;
    } cursors[PK_REPEAT_CURSORS]; // slots 2 and up; the constants and the arena keep theirs
} pk_repeat_args;
