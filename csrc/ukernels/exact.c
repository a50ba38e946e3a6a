// Elementwise kernels on integers and bools; comparisons; and where.
// What does not depend on the sign exists for unsigned types only.
#include "groups.h"

#define UNARY(name, T, expression) GROUPS(unary, name##_##T, 1, T##_t, T##_t, T##_t, expression)
#define BINARY(name, T, expression) GROUPS(binary, name##_##T, 2, T##_t, T##_t, T##_t, expression)
#define TEST(name, T, expression) GROUPS(binary, name##_##T, 2, bool_t, T##_t, T##_t, expression)
#define BITS(T) (8 * (int)sizeof(T##_t))

// clang-format off
#define EQUALITY(T)                                                                                          \
    TEST(equal, T, a == b)                                                                                   \
    TEST(not_equal, T, a != b)

#define ORDER(T)                                                                                             \
    TEST(less, T, a < b)                                                                                     \
    TEST(less_equal, T, a <= b)

#define ARITHMETIC(T)                                                                                        \
    BINARY(add, T, a + b)                                                                                    \
    BINARY(subtract, T, a - b)                                                                               \
    BINARY(multiply, T, 1u * a * b)

#define EXTREMES(T)                                                                                          \
    BINARY(minimum, T, PK_MIN(a, b))                                                                         \
    BINARY(maximum, T, PK_MAX(a, b))

#define INTEGERS(S, U)                                                                                       \
    ARITHMETIC(U) EQUALITY(U) ORDER(S) ORDER(U) EXTREMES(S) EXTREMES(U)                                      \
    BINARY(bitwise_and, U, a & b)                                                                            \
    BINARY(bitwise_or, U, a | b)                                                                             \
    BINARY(bitwise_xor, U, a ^ b)                                                                            \
    UNARY(abs, S, a < 0 ? -(U##_t)a : (U##_t)a)                                                              \
    GROUPS(ternary, where_##U, 3, U##_t, bool_t, U##_t, a ? b : c)

// Narrower types reach these, and division, through a cast.
#define SHIFTS(S, U)                                                                                         \
    BINARY(left_shift, U, (a << (b & (BITS(U) - 1))) & -(U##_t)(b < BITS(U)))                                \
    BINARY(right_shift, U, (a >> (b & (BITS(U) - 1))) & -(U##_t)(b < BITS(U)))                               \
    BINARY(right_shift, S, a >> PK_MIN((U##_t)b, BITS(U) - 1))

INTEGERS(int8, uint8)
INTEGERS(int16, uint16)
INTEGERS(int32, uint32)
INTEGERS(int64, uint64)
SHIFTS(int32, uint32)
SHIFTS(int64, uint64)
EQUALITY(f32)
ORDER(f32)
EQUALITY(float64)
ORDER(float64)

// Dividing by zero gives zero, and the one quotient that overflows wraps, as in NumPy.
// A double holds the quotient of 32-bit integers closely enough, and has a vector division.
PK_INLINE int32_t quotient_int32(int32_t a, int32_t b) {
    const int32_t by_zero = -(b == 0), negates = -(b == -1);
    const uint32_t quotient = (uint32_t)(int32_t)((double)a / ((b & ~negates) | ((by_zero | negates) & 1)));
    return (int32_t)((quotient ^ (uint32_t)negates) - (uint32_t)negates) & ~by_zero;
}

PK_INLINE int64_t quotient_int64(int64_t a, int64_t b) {
    return b == 0 ? 0 : b == -1 ? (int64_t)-(uint64_t)a : a / b;
}

#define REMAINDER(S, U) ((S##_t)((U##_t)a - (U##_t)quotient_##S(a, b) * (U##_t)b) & -(S##_t)(b != 0))
#define SIGNS_DIFFER(S, U) (S##_t)((REMAINDER(S, U) != 0) & ((a ^ b) < 0))

#define DIVISION(S, U)                                                                                       \
    BINARY(divide, S, quotient_##S(a, b))                                                                    \
    BINARY(floor_divide, S, quotient_##S(a, b) - SIGNS_DIFFER(S, U))                                         \
    BINARY(fmod, S, REMAINDER(S, U))                                                                         \
    BINARY(mod, S, REMAINDER(S, U) + (b & -SIGNS_DIFFER(S, U)))

DIVISION(int32, uint32)

// No vector instruction helps with the rest, or it is too rare to be worth building for each ISA.
#ifdef PK_ISA_PORTABLE
static uint64_t power(uint64_t base, uint64_t exponent) {
    uint64_t result = 1;
    for (; exponent; exponent /= 2, base *= base) result *= exponent % 2 ? base : 1;
    return result;
}

#define POWER_AND_UNSIGNED_DIVISION(S, U)                                                                    \
    BINARY(pow, S, b >= 0 || a == 1 || a == -1 ? power((uint64_t)a, (uint64_t)b) : 0)                        \
    BINARY(pow, U, power(a, b))                                                                              \
    BINARY(divide, U, b ? a / b : 0)                                                                         \
    BINARY(fmod, U, b ? a % b : 0)

DIVISION(int64, uint64)
POWER_AND_UNSIGNED_DIVISION(int32, uint32)
POWER_AND_UNSIGNED_DIVISION(int64, uint64)
#endif
