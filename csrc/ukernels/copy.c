#include "pykernels/contracts/map.h"
#include "pykernels/kernel.h"

PK_INLINE void copy(int size, const pk_map_call *call) {
    const pk_block x = call->x[0], y = call->y;
    const int64_t rows = call->rows, columns = call->columns;
    for (int64_t row = 0; row < rows; row++) {
        const char *from = x.data + row * x.row_stride;
        char *to = y.data + row * y.row_stride;
        if (x.column_stride == size && y.column_stride == size)
            memcpy(to, from, (size_t)(columns * size));
        else
            for (int64_t i = 0; i < columns; i++)
                memcpy(to + i * y.column_stride, from + i * x.column_stride, size);
    }
}

PK_KERNEL(copy, x8, strided) { copy(1, call); }
PK_KERNEL(copy, x16, strided) { copy(2, call); }
PK_KERNEL(copy, x32, strided) { copy(4, call); }
PK_KERNEL(copy, x64, strided) { copy(8, call); }
