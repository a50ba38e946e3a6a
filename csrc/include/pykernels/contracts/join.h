// join: each row of y is one run of bytes from each part in turn. Every run has at least 128 bytes.
#pragma once
#include <stdint.h>

#define pk_join_version 1

enum { PK_JOIN_PARTS = 16 };

typedef struct {
    int64_t rows, part_count;
    char *y;
    int64_t y_row;
    const char *x[PK_JOIN_PARTS];
    int64_t x_rows[PK_JOIN_PARTS], bytes[PK_JOIN_PARTS];
} pk_join_call;

typedef void (*pk_join_kernel)(const pk_join_call *);
