#include "map.h"
#include <string.h>

enum { PLACES = PK_MAP_OPERANDS + PK_MAP_TEMPORARIES };

typedef struct {
    _Alignas(64) char temporaries[PK_MAP_TEMPORARIES][PK_MAP_TEMPORARY_BYTES];
    // Of each place. Whole pk_blocks would be copied by wide loads, which wait for the narrow stores before.
    char *starts[PLACES];
    int64_t row_strides[PLACES], column_strides[PLACES];
    struct {
        const char *row;
        int64_t count;
    } repeated[PK_MAP_STAGES];
} map_state;

static pk_block block_at(const map_state *state, int place) {
    return (pk_block){state->starts[place], state->row_strides[place], state->column_strides[place]};
}

static void run_stages(const pk_map_args *args, map_state *state, int64_t rows, int64_t columns) {
    for (int64_t s = 0; s < args->stage_count; s++) {
        const pk_map_stage *stage = &args->stages[s];
        if (stage->repeats_row) {
            const char *row = state->starts[stage->inputs[0]];
            if (state->repeated[s].row == row && state->repeated[s].count >= rows) continue;
            state->repeated[s].row = row, state->repeated[s].count = rows;
        }
        pk_map_call call;
        call.rows = stage->is_flat ? 1 : rows, call.columns = stage->is_flat ? rows * columns : columns;
        if (stage->output >= PK_MAP_OPERANDS) {
            state->starts[stage->output] = state->temporaries[stage->output - PK_MAP_OPERANDS];
            state->row_strides[stage->output] = columns * stage->output_bytes;
            state->column_strides[stage->output] = stage->output_bytes;
        }
        call.y = block_at(state, stage->output);
        for (int i = 0; i < PK_MAP_INPUTS; i++) call.x[i] = block_at(state, stage->inputs[i]);
        memcpy(call.params, stage->params, sizeof call.params);
        stage->kernel(&call);
    }
}

PK_DRIVER(map) {
    const int64_t outer = args->rank - 2, rows = args->shape[outer], columns = args->shape[outer + 1];
    const int64_t down = PK_CEIL_DIV(rows, args->unit_rows),
                  across = PK_CEIL_DIV(columns, args->unit_columns);
    int64_t index[PK_MAP_RANK];
    index[outer] = begin / across % down * args->unit_rows;
    index[outer + 1] = begin % across * args->unit_columns;
    for (int64_t axis = outer - 1, rest = begin / across / down; axis >= 0; axis--)
        index[axis] = rest % args->shape[axis], rest /= args->shape[axis];

    map_state state;
    for (int64_t s = 0; s < args->stage_count; s++) state.repeated[s].row = 0;
    for (int64_t unit = begin; unit < end; unit++) {
        const int64_t row_end = PK_MIN(index[outer] + args->unit_rows, rows);
        const int64_t column_end = PK_MIN(index[outer + 1] + args->unit_columns, columns);
        for (int64_t row = index[outer]; row < row_end; row += args->block_rows) {
            for (int64_t column = index[outer + 1]; column < column_end; column += args->block_columns) {
                for (int64_t i = 0; i < args->operand_count; i++) {
                    const int64_t *strides = args->operands[i].strides;
                    int64_t offset = row * strides[outer] + column * strides[outer + 1];
                    for (int64_t axis = 0; axis < outer; axis++) offset += index[axis] * strides[axis];
                    state.starts[i] = PK_AT(context, args->operands[i].start) + offset;
                    state.row_strides[i] = strides[outer], state.column_strides[i] = strides[outer + 1];
                }
                run_stages(args, &state, PK_MIN(args->block_rows, row_end - row),
                           PK_MIN(args->block_columns, column_end - column));
            }
        }
        index[outer + 1] = column_end;
        for (int64_t axis = outer + 1; axis > 0 && index[axis] >= args->shape[axis]; axis--)
            index[axis] = 0, index[axis - 1] += axis - 1 == outer ? args->unit_rows : 1;
    }
}
