#include "join.h"
#include <string.h>

PK_DRIVER(join) {
    for (int64_t row = begin; row < end; row++) {
        char *y = PK_AT(context, args->y) + row * args->y_row;
        for (int64_t i = 0; i < args->part_count; y += args->parts[i++].bytes)
            memcpy(y, PK_AT(context, args->parts[i].x) + row * args->parts[i].x_row,
                   (size_t)args->parts[i].bytes);
    }
}
