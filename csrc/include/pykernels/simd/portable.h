// Any target: 128-bit GNU vectors, and the defaults of vector.h for everything else.
#pragma once
#define PK_VECTOR_BYTES 16
#define PK_REGISTERS 16
#include "types.h"
