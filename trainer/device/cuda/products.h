/* products.h: the matrix products of the kernel calls that have any. */
#pragma once

#include "trainer/device/cuda/gpu.h"

/* Before the call's own kernels. */
void products_forward(struct gpu *gpu, const struct kernel_call *call);
/* Both go after them. */
void products_backward(struct gpu *gpu, const struct kernel_call *call);
void products_match(struct gpu *gpu, const struct kernel_call *call);
