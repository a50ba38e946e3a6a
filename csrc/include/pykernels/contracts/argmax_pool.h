// argmax_pool: as pool, but y is the int64 number of the pixel that holds each maximum, counted row by row
// through the image, which has fewer than 2^31. The first NaN wins, or else the first of equal values.
// A window with no pixel gives -1.
#pragma once
#include "window.h"

#define pk_argmax_pool_version 1

typedef pk_window_call pk_argmax_pool_call;
