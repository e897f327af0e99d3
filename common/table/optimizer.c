/* Each rule is one plain loop, compiled once for each instruction set. The loops use only
 * correctly rounded operations and sum across elements only in order, so vector, tail and portable
 * code cannot differ. */
#include "common/table/optimizer.h"

#include "common/base/memory.h"

#include <float.h>
#include <math.h>

#define INLINE static inline __attribute__((always_inline))

/* An idle moment decays into the denormals, which some CPUs compute a hundred times slower. */
#define MOMENT_MIN 1e-30F
#define LEARNING_RATE_MAX 1e9

enum {
    LANES = 8
};

/* Moves in one piece. gcc's memcpy moves halves, and a load of the whole then waits for both. */
typedef float lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));

enum status optimizer_check(const struct optimizer *optimizer, struct error *err)
{
    if (optimizer->type >= OPTIMIZER_TYPE_COUNT) {
        return FAIL(err, STATUS_INVALID, "unknown optimizer");
    }
    if (!(optimizer->lr > 0 && optimizer->lr <= LEARNING_RATE_MAX)) {
        return FAIL(err, STATUS_INVALID, "lr must be above 0 and at most %g", LEARNING_RATE_MAX);
    }
    if (optimizer->type != OPTIMIZER_SGD &&
        !(optimizer->epsilon >= FLT_MIN && optimizer->epsilon <= FLT_MAX)) {
        return FAIL(err, STATUS_INVALID, "epsilon must be a float above 0");
    }
    if (!(optimizer->beta1 >= 0 && optimizer->beta1 < 1 && optimizer->beta2 >= 0 &&
          optimizer->beta2 < 1)) {
        return FAIL(err, STATUS_INVALID, "beta1 and beta2 must be at least 0 and below 1");
    }
    if (!(optimizer->initial_accumulator >= 0 && optimizer->initial_accumulator <= FLT_MAX)) {
        return FAIL(err, STATUS_INVALID, "initial_accumulator must be a float of 0 or more");
    }
    if (!(optimizer->l1 >= 0 && optimizer->l1 <= LEARNING_RATE_MAX && optimizer->l2 >= 0 &&
          optimizer->l2 <= LEARNING_RATE_MAX)) {
        return FAIL(err, STATUS_INVALID, "l1 and l2 must be from 0 to %g", LEARNING_RATE_MAX);
    }
    if (optimizer->decay >= DECAY_COUNT ||
        (optimizer->decay == DECAY_NONE) != (optimizer->decay_steps == 0)) {
        return FAIL(err, STATUS_INVALID, "decay and decay_steps go together: set both, or neither");
    }
    if (!(optimizer->final_lr >= 0 && optimizer->final_lr <= optimizer->lr)) {
        return FAIL(err, STATUS_INVALID, "final_lr must be from 0 to lr");
    }
    return STATUS_OK;
}

/* For x from 0 to pi / 2, by its series: the C library's last bit differs between machines. */
static double sine(double x)
{
    double series = 1;
    for (int n = 22; n > 0; n -= 2) {
        series = 1 - series * x * x / (n * (n + 1));
    }
    return x * series;
}

/* (1 + cos(pi * done)) / 2. As a float, it is exactly 1 at the start. */
static float cosine_decay(double done)
{
    double root = sine(M_PI_2 * (1 - done));
    return (float)(root * root);
}

double optimizer_rate(const struct optimizer *optimizer, uint64_t step)
{
    if (step < optimizer->warmup_steps) {
        return optimizer->lr * (double)step / (double)optimizer->warmup_steps;
    }
    if (optimizer->decay == DECAY_NONE) {
        return optimizer->lr;
    }
    double done =
        fmin((double)(step - optimizer->warmup_steps) / (double)optimizer->decay_steps, 1);
    double left = optimizer->decay == DECAY_LINEAR ? 1 - done : cosine_decay(done);
    return optimizer->final_lr + (optimizer->lr - optimizer->final_lr) * left;
}

const char *optimizer_name(const struct optimizer *optimizer)
{
    static const char *const names[OPTIMIZER_TYPE_COUNT] = {"sgd", "adagrad", "adam", "ftrl",
                                                            "rowwise_adagrad"};
    return names[optimizer->type];
}

size_t optimizer_state_floats(const struct optimizer *optimizer, size_t dim)
{
    switch (optimizer->type) {
    case OPTIMIZER_ADAGRAD:
        return dim;
    case OPTIMIZER_ADAM:
        return 2 * dim + 1;
    case OPTIMIZER_FTRL:
        return 2 * dim;
    case OPTIMIZER_ROWWISE_ADAGRAD:
        return 1;
    default:
        return 0;
    }
}

void optimizer_first_state(const struct optimizer *optimizer, size_t dim, float *state)
{
    size_t squares = optimizer->type == OPTIMIZER_ADAM ? 0 : dim;
    size_t count = optimizer_state_floats(optimizer, dim);
    for (size_t i = 0; i < count; i++) {
        state[i] = i < squares ? (float)optimizer->initial_accumulator : 0;
    }
}

static bool all_within(const float *values, size_t count, float bound)
{
    unsigned within = ~0U;
    for (size_t i = 0; i < count; i++) {
        within &= fabsf(values[i]) <= bound ? ~0U : 0;
    }
    return within != 0;
}

bool gradient_is_sound(const float *values, size_t count)
{
    return all_within(values, count, GRADIENT_MAX);
}

bool floats_are_finite(const float *values, size_t count)
{
    return all_within(values, count, FLT_MAX);
}

/* Keeps a sum of squares finite, and its root real whatever state a peer traded in. */
INLINE float saturate(float value)
{
    return fabsf(value) < FLT_MAX ? fabsf(value) : FLT_MAX;
}

INLINE float flush(float value)
{
    return fabsf(value) < MOMENT_MIN ? 0 : value;
}

INLINE void sgd(struct updater *updater, float *restrict row, const float *restrict gradient)
{
    const float lr = (float)updater->lr;
    const float scale = updater->scale;
    for (size_t i = 0, dim = updater->dim; i < dim; i++) {
        row[i] -= lr * (gradient[i] * scale);
    }
}

INLINE void adagrad_loop(const struct updater *updater, size_t count, float *restrict weights,
                         float *restrict squares, const float *restrict gradient)
{
    const float lr = (float)updater->lr;
    const float epsilon = (float)updater->optimizer->epsilon;
    const float scale = updater->scale;
#pragma GCC unroll 1 /* Or gcc unrolls a short loop before it would have vectorized it. */
    for (size_t i = 0; i < count; i++) {
        float g = gradient[i] * scale;
        squares[i] = saturate(squares[i] + g * g);
        weights[i] -= lr * g / (sqrtf(squares[i]) + epsilon);
    }
}

INLINE void adagrad(struct updater *updater, float *row, const float *gradient)
{
    size_t dim = updater->dim;
    if (dim == 1) {
        adagrad_loop(updater, 1, row, row + 1, gradient);
    } else if (dim > LANES && dim < 2 * (size_t)LANES) {
        /* The commonest rows take two vectors that overlap, and no scalar tail. */
        lanes weights = *(lanes *)(row + dim - LANES);
        lanes squares = *(lanes *)(row + 2 * dim - LANES);
        adagrad_loop(updater, LANES, (float *)&weights, (float *)&squares, gradient + dim - LANES);
        adagrad_loop(updater, LANES, row, row + dim, gradient);
        *(lanes *)(row + dim - LANES) = weights;
        *(lanes *)(row + 2 * dim - LANES) = squares;
    } else {
        adagrad_loop(updater, dim, row, row + dim, gradient);
    }
}

INLINE void rowwise_adagrad(struct updater *updater, float *restrict row,
                            const float *restrict gradient)
{
    const float scale = updater->scale;
    const size_t dim = updater->dim;
    float squares = 0;
    for (size_t i = 0; i < dim; i++) {
        squares += (gradient[i] * scale) * (gradient[i] * scale);
    }
    row[dim] = saturate(row[dim] + squares / (float)dim);
    const float divisor = sqrtf(row[dim]) + (float)updater->optimizer->epsilon;
    const float lr = (float)updater->lr;
    for (size_t i = 0; i < dim; i++) {
        row[i] -= lr * (gradient[i] * scale) / divisor;
    }
}

/* FTRL-Proximal. The linear term is kept multiplied by the learning rate, so that a schedule
 * changes the steps to come and does not rescale the weights. */
INLINE void ftrl_loop(const struct updater *updater, float *restrict weights,
                      float *restrict squares, float *restrict linear,
                      const float *restrict gradient)
{
    const float lr = (float)updater->lr;
    const float l1 = (float)(updater->optimizer->lr * updater->optimizer->l1);
    const float l2 = (float)(updater->optimizer->lr * updater->optimizer->l2);
    const float first = sqrtf((float)updater->optimizer->initial_accumulator);
    const float scale = updater->scale;
    for (size_t i = 0, dim = updater->dim; i < dim; i++) {
        float g = gradient[i] * scale;
        float sum = saturate(squares[i] + g * g);
        float root = sqrtf(sum);
        /* A first value has no past in the linear term, so it enters here, once. */
        float before =
            linear[i] == 0 && sqrtf(fabsf(squares[i])) == first ? 0 : sqrtf(fabsf(squares[i]));
        float z = linear[i] + lr * g - (root - before) * weights[i];
        float beyond = fabsf(z) > l1 ? copysignf(l1, z) - z : 0;
        squares[i] = sum;
        linear[i] = z;
        weights[i] = root > 0 ? beyond / (root + l2) : weights[i];
    }
}

INLINE void ftrl(struct updater *updater, float *row, const float *gradient)
{
    ftrl_loop(updater, row, row + updater->dim, row + 2 * updater->dim, gradient);
}

/* By squaring, since the C library's pow may differ between machines in the last bit. */
static double power(double base, uint32_t exponent)
{
    double result = 1;
    for (; exponent > 0 && result > DBL_EPSILON; exponent >>= 1) {
        result *= exponent & 1 ? base : 1;
        base *= base;
    }
    return result;
}

static void correct_bias(struct updater *updater, float steps)
{
    const struct optimizer *adam = updater->optimizer;
    updater->corrected_steps = steps;
    updater->step_size = (float)(updater->lr / (1 - power(adam->beta1, (uint32_t)steps)));
    updater->root_correction = (float)(1 / sqrt(1 - power(adam->beta2, (uint32_t)steps)));
}

INLINE void adam_loop(const struct updater *updater, float *restrict weights, float *restrict mean,
                      float *restrict variance, const float *restrict gradient)
{
    const struct optimizer *settings = updater->optimizer;
    const float keep1 = (float)settings->beta1;
    const float take1 = (float)(1 - settings->beta1);
    const float keep2 = (float)settings->beta2;
    const float take2 = (float)(1 - settings->beta2);
    const float epsilon = (float)settings->epsilon;
    const float scale = updater->scale;
    const float step_size = updater->step_size;
    const float root_correction = updater->root_correction;
    for (size_t i = 0, dim = updater->dim; i < dim; i++) {
        float g = gradient[i] * scale;
        float m = flush(keep1 * mean[i] + take1 * g);
        float v = flush(saturate(keep2 * variance[i] + take2 * g * g));
        mean[i] = m;
        variance[i] = v;
        weights[i] -= step_size * m / (sqrtf(v) * root_correction + epsilon);
    }
}

INLINE void adam(struct updater *updater, float *row, const float *gradient)
{
    size_t dim = updater->dim;
    /* A float counts exactly to 2^24, and by then the corrections have long been 1. */
    float steps = row[3 * dim] < 0x1p24F ? MAX_OF(row[3 * dim], 0) + 1 : 0x1p24F;
    row[3 * dim] = steps;
    if (steps != updater->corrected_steps) {
        correct_bias(updater, steps);
    }
    adam_loop(updater, row, row + dim, row + 2 * dim, gradient);
}

/* On a copy of the updater, which no row can overlap, so that its fields stay in registers. */
#define DEFINE_RULE(rule, level, attribute)                                                        \
    static attribute void rule##_##level(struct updater *updater,                                  \
                                         const struct row_change *changes, size_t count)           \
    {                                                                                              \
        struct updater copy = *updater;                                                            \
        for (size_t i = 0; i < count; i++) {                                                       \
            rule(&copy, changes[i].row, changes[i].gradient);                                      \
        }                                                                                          \
        *updater = copy;                                                                           \
    }
#define DEFINE_RULES(level, attribute)                                                             \
    DEFINE_RULE(sgd, level, attribute)                                                             \
    DEFINE_RULE(adagrad, level, attribute)                                                         \
    DEFINE_RULE(ftrl, level, attribute)                                                            \
    DEFINE_RULE(rowwise_adagrad, level, attribute)                                                 \
    DEFINE_RULE(adam, level, attribute)

#ifdef __x86_64__
#define TARGET(features) __attribute__((target(features)))
#else
#define TARGET(features)
#endif

DEFINE_RULES(portable, )
DEFINE_RULES(avx2, TARGET("avx2"))
DEFINE_RULES(avx512, TARGET("avx512f,avx512vl,avx512dq"))

void updater_init(struct updater *updater, const struct optimizer *optimizer, size_t dim,
                  float scale, enum cpu_level level)
{
    static __typeof__(updater->apply_all) const rules[CPU_LEVEL_COUNT][OPTIMIZER_TYPE_COUNT] = {
        {sgd_portable, adagrad_portable, adam_portable, ftrl_portable, rowwise_adagrad_portable},
        {sgd_avx2, adagrad_avx2, adam_avx2, ftrl_avx2, rowwise_adagrad_avx2},
        {sgd_avx512, adagrad_avx512, adam_avx512, ftrl_avx512, rowwise_adagrad_avx512},
    };
    *updater = (struct updater){.apply_all = rules[level][optimizer->type],
                                .optimizer = optimizer,
                                .dim = dim,
                                .scale = scale,
                                .lr = optimizer->lr};
}
