#include "pykernels/window_body.h"

#define DEPTHWISE(type, ...) WINDOW_FIXED(depthwise, type, WINDOW_DEPTHWISE, PK_##type, __VA_ARGS__)

WINDOW_ANY(depthwise, f32, WINDOW_DEPTHWISE, PK_f32)
WINDOW_ANY(depthwise, f16, WINDOW_DEPTHWISE, PK_f16)

// Kernel size, stride, and the tile's rows and columns.
#if PK_REGISTERS >= 32
PK_FOR_FLOATS(DEPTHWISE, 3, 1, 2, 7)
PK_FOR_FLOATS(DEPTHWISE, 3, 2, 2, 7)
DEPTHWISE(f32, 5, 1, 2, 7)
DEPTHWISE(f32, 5, 2, 1, 7)
#elif !PK_ISA_PORTABLE
DEPTHWISE(f32, 3, 1, 1, 7)
DEPTHWISE(f32, 3, 2, 1, 7)
DEPTHWISE(f32, 5, 1, 1, 7)
DEPTHWISE(f32, 5, 2, 1, 7)
#endif
