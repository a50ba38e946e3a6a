#include "map.h"
#include <string.h>

PK_DRIVER(map) {
    const int64_t outer = args->rank - 2, rows = args->shape[outer], columns = args->shape[outer + 1];
    const int64_t down = PK_CEIL_DIV(rows, args->unit_rows),
                  across = PK_CEIL_DIV(columns, args->unit_columns);
    pk_map_call call;
    memcpy(call.params, args->params, sizeof call.params);
    for (int64_t unit = begin; unit < end; unit++) {
        int64_t index[PK_MAP_RANK], rest = unit / across / down;
        index[outer] = unit / across % down * args->unit_rows;
        index[outer + 1] = unit % across * args->unit_columns;
        for (int64_t axis = outer - 1; axis >= 0; axis--)
            index[axis] = rest % args->shape[axis], rest /= args->shape[axis];
        for (int64_t i = 0; i < args->operand_count; i++) {
            const pk_map_operand *operand = &args->operands[i];
            char *data = PK_AT(context, operand->start);
            for (int64_t axis = 0; axis < args->rank; axis++) data += index[axis] * operand->strides[axis];
            *(i ? &call.x[i - 1] : &call.y) =
                (pk_block){data, operand->strides[outer], operand->strides[outer + 1]};
        }
        call.rows = PK_MIN(args->unit_rows, rows - index[outer]);
        call.columns = PK_MIN(args->unit_columns, columns - index[outer + 1]);
        args->kernel(&call);
    }
}
