// Drivers that give the places of the best elements of each row, best first. A unit is one row.
// Of equal elements the earlier wins. The scratch holds 16 bytes for each element that is being ranked.
#pragma once
#include "pykernels/step.h"

// NaN is larger than any number.
typedef struct {
    pk_ref x;      // [rows, length], dense
    pk_ref places; // [rows, count], dense, of int64_t
    int64_t length, count;
    int32_t kind, bytes; // of an element; the kind is 'f', 'i' or 'u'
    int32_t largest;
} pk_top_k_args;

// Keeps each box that scores over `least_score`, unless it overlaps a better kept one too much.
typedef struct {
    pk_ref boxes;  // [images, length, 4], dense, of float: two opposite corners
    pk_ref scores; // [images, classes, length], dense, of float
    pk_ref places; // [images, classes, count], dense, of int64_t; -1 after the last
    int64_t classes, length, count;
    float least_score, most_overlap; // the overlap is the intersection over the union
} pk_suppress_args;

// Lists the first `count` true elements, in one unit and with no scratch.
typedef struct {
    pk_ref mask, places; // dense, of bytes and of int64_t
    int64_t length, count;
} pk_true_places_args;
