#include "pykernels/window_body.h"

WINDOW_ANY(pool, max_f32, WINDOW_MAX, PK_f32)
WINDOW_ANY(pool, max_f16, WINDOW_MAX, PK_f16)
WINDOW_ANY(pool, average_f32, WINDOW_AVERAGE, PK_f32)
WINDOW_ANY(pool, average_f16, WINDOW_AVERAGE, PK_f16)

#if !PK_ISA_PORTABLE
WINDOW_FIXED(pool, max_f32, WINDOW_MAX, PK_f32, 2, 2, 1, 4)
WINDOW_FIXED(pool, max_f32, WINDOW_MAX, PK_f32, 3, 2, 1, 7)
WINDOW_FIXED(pool, max_f32, WINDOW_MAX, PK_f32, 3, 1, 1, 7)
WINDOW_FIXED(pool, average_f32, WINDOW_AVERAGE, PK_f32, 2, 2, 1, 4)
WINDOW_FIXED(pool, average_f32, WINDOW_AVERAGE, PK_f32, 3, 1, 1, 7)
WINDOW_FIXED(pool, average_f32, WINDOW_AVERAGE, PK_f32, 3, 2, 1, 7)
#endif
