// stream: reads a buffer `rounds` times over, to measure the bandwidth of the cache or memory that holds it.
#pragma once
#include <stdint.h>

#define pk_stream_version 1

enum { PK_STREAM_BLOCK = 512 };

typedef struct {
    int64_t rounds;
    const char *x;
    int64_t bytes; // a multiple of PK_STREAM_BLOCK
    uint32_t *sum; // receives the wrapped sum of all the 32-bit words read
} pk_stream_call;
