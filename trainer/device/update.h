/* update.h: one optimizer step on dense parameters that a device holds. The CPU and the GPU compile
 * this same rule, which gives the bits of common/table/optimizer.c. */
#pragma once

#include "common/table/optimizer.h"

#include <float.h>
#include <math.h>

#ifdef __CUDACC__
#define UPDATE_INLINE static inline __device__
#else
#define UPDATE_INLINE static inline
#endif

struct update {
    enum optimizer_type type;
    size_t first, count; /* The parameters to update. */
    size_t dense_floats; /* From a parameter to its first state, and from there to its second. */
    float scale;         /* Of the gradient. */
    float lr;            /* For Adam, with the mean's bias correction. */
    float epsilon;
    float keep1, take1, keep2, take2, root_correction; /* Adam. */
};

UPDATE_INLINE float update_saturate(float value)
{
    return fabsf(value) < FLT_MAX ? fabsf(value) : FLT_MAX;
}

UPDATE_INLINE float update_flush(float value)
{
    return fabsf(value) < 1e-30F ? 0 : value;
}

UPDATE_INLINE void update_one(const struct update *rule, float *weight, float gradient)
{
    float g = gradient * rule->scale;
    if (!(fabsf(gradient) <= GRADIENT_MAX)) {
        /* A shard refuses such a gradient. Here, the next loss or save reports the divergence. */
        *weight = NAN;
    } else if (rule->type == OPTIMIZER_SGD) {
        *weight -= rule->lr * g;
    } else if (rule->type == OPTIMIZER_ADAGRAD) {
        float *squares = weight + rule->dense_floats;
        *squares = update_saturate(*squares + g * g);
        *weight -= rule->lr * g / (sqrtf(*squares) + rule->epsilon);
    } else {
        float *mean = weight + rule->dense_floats;
        float *variance = mean + rule->dense_floats;
        *mean = update_flush(rule->keep1 * *mean + rule->take1 * g);
        *variance = update_flush(update_saturate(rule->keep2 * *variance + rule->take2 * g * g));
        *weight -= rule->lr * *mean / (sqrtf(*variance) * rule->root_correction + rule->epsilon);
    }
}
