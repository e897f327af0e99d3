/* optimizer.h: the update rules. No allocation; any thread. */
#pragma once

#include "common/base/cpu.h"
#include "common/base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The numbers are stored in checkpoints: add to the end, and never renumber. */
enum optimizer_type {
    OPTIMIZER_SGD,
    OPTIMIZER_ADAGRAD,
    OPTIMIZER_ADAM,
    OPTIMIZER_FTRL,
    OPTIMIZER_ROWWISE_ADAGRAD,
    OPTIMIZER_TYPE_COUNT
};

enum lr_decay {
    DECAY_NONE,
    DECAY_LINEAR,
    DECAY_COSINE,
    DECAY_COUNT
};

struct optimizer {
    uint64_t type; /* An optimizer_type. */
    double lr;
    double epsilon;             /* Adagrad and Adam. */
    double beta1, beta2;        /* Adam. */
    double initial_accumulator; /* Both Adagrads, and FTRL. */
    double l1, l2;              /* FTRL. */
    /* The rate climbs to `lr` over the first steps, then goes to `final_lr` over the next. */
    uint64_t warmup_steps, decay_steps;
    uint64_t decay; /* An lr_decay. */
    double final_lr;
};

MUST_USE enum status optimizer_check(const struct optimizer *optimizer, struct error *err);
const char *optimizer_name(const struct optimizer *optimizer);

/* The learning rate of the job's update number `step`, counted from 1. */
double optimizer_rate(const struct optimizer *optimizer, uint64_t step);

/* The state follows a row's `dim` weights. SGD has none. Adagrad has a sum of squares for each
 * weight, and its row-wise form one for the row. Adam has two moments for each, and then the row's
 * own count of steps. FTRL has a sum of squares for each, and then a linear term for each. */
size_t optimizer_state_floats(const struct optimizer *optimizer, size_t dim);
void optimizer_first_state(const struct optimizer *optimizer, size_t dim, float *state);

/* Its square is still a float. */
#define GRADIENT_MAX 1e18F

/* Whether each value is small enough that no update made from it can overflow. NaN is not. */
bool gradient_is_sound(const float *values, size_t count);
bool floats_are_finite(const float *values, size_t count);

struct row_change {
    float *row;            /* The weights, and then the state. */
    const float *gradient; /* [dim] */
};

/* An optimizer made ready for a run of rows. One thread at a time. */
struct updater {
    void (*apply_all)(struct updater *updater, const struct row_change *changes, size_t count);
    const struct optimizer *optimizer;
    size_t dim;
    float scale;
    double lr; /* The optimizer's; the caller may set a scheduled one before the first row. */
    /* Adam's bias corrections, kept because neighbouring rows often have the same count. */
    float corrected_steps, step_size, root_correction;
};

/* Gradients will be multiplied by `scale`. Every `level` gives the same bits. */
void updater_init(struct updater *updater, const struct optimizer *optimizer, size_t dim,
                  float scale, enum cpu_level level);

static inline void updater_apply(struct updater *updater, float *row, const float *gradient)
{
    const struct row_change change = {row, gradient};
    updater->apply_all(updater, &change, 1);
}
