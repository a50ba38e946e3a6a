// Vector types of PK_VECTOR_BYTES bytes. An ISA header defines that width, then includes this file.
#pragma once
#include <stdint.h>
#include <string.h>

#define PK_LANES (PK_VECTOR_BYTES / 4)

typedef float vf32 __attribute__((vector_size(PK_VECTOR_BYTES)));
typedef int32_t vi32 __attribute__((vector_size(PK_VECTOR_BYTES)));
typedef uint32_t vu32 __attribute__((vector_size(PK_VECTOR_BYTES)));
typedef uint16_t vhalf __attribute__((vector_size(PK_VECTOR_BYTES / 2))); // one 16-bit value per lane

// Where `mask` (a comparison's result) is set, a; elsewhere b.
PK_INLINE vf32 vselect(vi32 mask, vf32 a, vf32 b) { return (vf32)((mask & (vi32)a) | (~mask & (vi32)b)); }

// Subtracting zero keeps the sign of -0.0, and compiles to nothing.
PK_INLINE vf32 vsplat(float x) { return x - (vf32){0}; }
