#include "elementwise.h"

#define BINARY(name, expression)                                                                             \
    PK_FOR_FLOATS(ELEMENTWISE, binary, name, 2, vclamp(expression, params[0], params[1]))

BINARY(add, a + b)
BINARY(multiply, (a * b))
