#include "repeat.h"
#include "pykernels/runtime.h"

PK_DRIVER(repeat) {
    (void)begin, (void)end;
    char *slots[2 + PK_REPEAT_CURSORS] = {context->slots[0], context->slots[1]};
    pk_caller inner = *(const pk_caller *)context;
    inner.context.slots = slots;
    for (int64_t position = 0; position < args->positions; position++) {
        for (int64_t i = 0; i < args->cursor_count; i++)
            slots[2 + i] = PK_AT(context, args->cursors[i].start) + position * args->cursors[i].stride;
        for (int64_t s = 0; s < args->step_count; s++) {
            const pk_step step = {.task = args->steps[s].step.task,
                                  .args = args->steps[s].step.args,
                                  .units = args->steps[s].units,
                                  .chunks = args->steps[s].chunks,
                                  .threads = args->steps[s].threads};
            inner.run(&step, &inner);
        }
    }
}
