// attention: one step of a softmax whose rows arrive a block of keys at a time. Strides are in bytes.
//
// Each score s becomes exp(s * scale + mask - peak), with the largest such argument so far as its row's peak.
// Unless `only_adds`, a mask of PK_ATTENTION_HIDES or less stands for the whole of s * scale + mask.
// Row r sees its first `visible` + r keys, and the others become zero.
#pragma once
#include <stdint.h>

#define pk_attention_version 2
#define PK_ATTENTION_HIDES -1e30f

typedef struct {
    int64_t rows, keys, visible;
    float *scores;
    int64_t scores_stride;
    const float *mask; // optional
    int64_t mask_stride;
    float scale;
    int32_t only_adds;
    float *peaks, *sums; // for each row, carried from block to block; they start as -FLT_MAX and 0
    float *decays;       // receives what each row's earlier results must be multiplied by
    float *inverses;     // receives 1 / sum, or 1 where no key has been seen
} pk_attention_call;

typedef void (*pk_attention_kernel)(const pk_attention_call *);
