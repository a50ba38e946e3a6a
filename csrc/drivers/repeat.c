#include "repeat.h"

PK_DRIVER(repeat) {
    char *slots[2 + PK_REPEAT_CURSORS] = {context->slots[0], context->slots[1]};
    const pk_context inner = {slots, context->scratch, context->continues};
    for (int64_t position = 0; position < args->positions; position++) {
        for (int64_t i = 0; i < args->cursor_count; i++)
            slots[2 + i] = PK_AT(context, args->cursors[i].start) + position * args->cursors[i].stride;
        for (int64_t s = 0; s < args->step_count; s++) {
            const int64_t units = args->steps[s].units;
            args->steps[s].step.task(args->steps[s].step.args, &inner, begin * units / args->units,
                                     end * units / args->units);
        }
    }
}
