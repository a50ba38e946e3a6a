#include "elementwise.h"

#define UNARY(name, expression)                                                                              \
    PK_FOR_FLOATS(ELEMENTWISE, unary, name, 1, vfma(expression, params[2], params[3]))

UNARY(clamp, vclamp(a, params[0], params[1]))
