#include "elementwise.h"

#define UNARY(name, expression) PK_FOR_FLOATS(ELEMENTWISE, unary, name, 1, expression)

UNARY(clamp, vclamp(a, params[0], params[1]))
