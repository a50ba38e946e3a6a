#include "activation.h"
#include <string.h>

void pk_activate(const pk_activation *activation, pk_block block, int64_t rows, int64_t columns) {
    if (!activation->kernel) return;
    if (block.row_stride == columns * block.column_stride) columns *= rows, rows = 1;
    pk_map_call call = {.rows = rows, .columns = columns, .y = block, .x = {block}};
    memcpy(call.params, activation->params, sizeof call.params);
    activation->kernel(&call);
}
