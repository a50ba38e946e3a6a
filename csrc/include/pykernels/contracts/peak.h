// peak: `rounds` rounds of independent multiply-adds in registers, to measure the hardware's limit.
// Trait: `operations` per round, counting a multiply and an add as two.
#pragma once
#include <stdint.h>

#define pk_peak_version 1

typedef struct {
    int64_t rounds;
    float *sum; // receives the number of multiply-adds done in one lane
} pk_peak_call;
