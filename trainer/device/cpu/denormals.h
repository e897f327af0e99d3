/* denormals.h: treats numbers below 1e-38 as 0 on the calling thread. Gradients drift down there
 * as a model converges, and many CPUs take a hundred times longer over each. */
#pragma once

#include <stdint.h>

/* Returns the thread's former mode, for denormals_restore. */
uint64_t denormals_flush(void);
void denormals_restore(uint64_t mode);
