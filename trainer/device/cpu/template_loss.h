/* template_loss.h: exp and log, the sigmoid, and the losses. A part of template.h. */

/* exp(x) for x <= 0, as 2^n * exp(r) with |r| <= ln(2) / 2. NaN stays NaN. */
INLINE vec exp_of_negative(vec x)
{
    static const float taylor[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};
    /* Adding this rounds to an integer, and leaves 2^n's exponent field in the lowest bits. */
    const float rounder = 0x1.8p23F + 127;
    vec rounded = x * (float)M_LOG2E + rounder;
    vec n = rounded - rounder;
    /* ln(2) in two parts, of which the first times n is exact. */
    vec r = x - n * 0x1.62ep-1F - n * (float)(M_LN2 - 0x1.62ep-1);
    vec series = vec_splat(1.0F / 5040);
    UNROLL
    for (size_t i = 0; i < COUNT_OF(taylor); i++) {
        series = vec_fma(series, r, vec_splat(taylor[i]));
    }
    vec power = (vec)((vec_bits)rounded << 23);
    return vec_if_less(x, vec_splat(-87), (vec){0}, series * power);
}

/* ln(1 + x) for x from 0 to 1, as 2 * atanh(s) = 2 * (s + s^3 / 3 + ...) with s <= 1 / 3. */
INLINE vec log1p_of_unit(vec x)
{
    vec s = x / (x + 2);
    vec series = {0};
    UNROLL
    for (int power = 13; power > 0; power -= 2) {
        series = vec_fma(series, s * s, vec_splat(2.0F / (float)power));
    }
    return series * s;
}

/* For a normal x above 0, from its exponent and its mantissa. */
INLINE vec log_of_positive(vec x)
{
    vec_bits bits = (vec_bits)x;
    vec exponent = (vec)((bits >> 23) | 0x4b000000) - (0x1p23F + 127);
    vec mantissa = (vec)((bits & 0x7fffff) | 0x3f800000);
    return exponent * (float)M_LN2 + log1p_of_unit(mantissa - 1) + x * 0;
}

/* Sums by lane, in doubles so that a batch of any size keeps its precision. */
struct loss_sums {
    double loss[SUM_LANES];
};

INLINE void loss_step(const struct loss *loss, struct loss_sums *sums, size_t at, size_t count)
{
    vec zero = {0};
    vec logit = vec_load_part(loss->logits + at, count);
    vec odds = exp_of_negative(vec_if_less(logit, zero, logit, -logit)); /* Of the rarer label. */
    vec score = vec_if_less(logit, zero, odds, vec_splat(1)) / (odds + 1);
    vec_store_part(loss->scores + at, score, count);
    if (loss->labels == NULL) {
        return;
    }
    vec label = vec_load_part(loss->labels + at, count);
    vec weight = loss->weights == NULL ? vec_splat(1) : vec_load_part(loss->weights + at, count);
    vec_store_part(loss->gradients + at, weight * (score - label), count);
    vec entropy = vec_if_less(logit, zero, zero, logit) - logit * label + log1p_of_unit(odds);
    float entropies[LANES];
    vec_store(entropies, weight * entropy);
    for (size_t lane = 0; lane < count; lane++) {
        sums->loss[at % SUM_LANES + lane] += entropies[lane];
    }
}

INLINE void squared_error_step(const struct loss *loss, struct loss_sums *sums, size_t at,
                               size_t count)
{
    memcpy(loss->scores + at, loss->logits + at, count * sizeof(float));
    for (size_t lane = 0; loss->labels != NULL && lane < count; lane++) {
        float weight = loss->weights == NULL ? 1 : loss->weights[at + lane];
        float error = loss->logits[at + lane] - loss->labels[at + lane];
        loss->gradients[at + lane] = 2 * weight * error;
        sums->loss[at % SUM_LANES + lane] += weight * (error * error);
    }
}

static void score_and_loss(struct loss *loss)
{
    struct loss_sums sums = {0};
    if (loss->regression) {
        FOR_VECTORS(loss->rows, squared_error_step, loss, &sums);
    } else {
        FOR_VECTORS(loss->rows, loss_step, loss, &sums);
    }
    loss->loss_sum = 0;
    for (size_t lane = 0; lane < SUM_LANES; lane++) {
        loss->loss_sum += sums.loss[lane];
    }
}

INLINE void minus_logarithm_step(float *values, size_t at, size_t count)
{
    vec_store_part(values + at, -log_of_positive(vec_load_part(values + at, count)), count);
}

static void minus_logarithm(float *values, size_t count)
{
    FOR_VECTORS(count, minus_logarithm_step, values);
}

/* The lanes past the end are left as they are. */
INLINE void largest_step(const float *values, vec *largest, size_t at, size_t count)
{
    if (count == LANES) {
        vec value = vec_load(values + at);
        *largest = vec_if_less(*largest, value, value, *largest);
        return;
    }
    for (size_t lane = 0; lane < count; lane++) {
        (*largest)[0] = MAX_OF((*largest)[0], values[at + lane]);
    }
}

INLINE void exp_step(float *values, float largest, size_t at, size_t count)
{
    vec_store_part(values + at, exp_of_negative(vec_load_part(values + at, count) - largest),
                   count);
}

/* values = exp(values - their largest), which it returns. There is at least one. */
INLINE float exp_below_largest(float *values, size_t count)
{
    vec lanes = vec_splat(values[0]);
    FOR_VECTORS(count, largest_step, values, &lanes);
    float largest = lanes[0];
    for (size_t lane = 1; lane < LANES; lane++) {
        largest = MAX_OF(largest, lanes[lane]);
    }
    FOR_VECTORS(count, exp_step, values, largest);
    return largest;
}

INLINE void mask_step(float *logits, const float *items, float own, size_t at, size_t count)
{
    vec difference = vec_load_part(items + at, count) - own;
    vec kept = vec_if_less(difference * difference, vec_splat(0.5F), vec_splat(-INFINITY),
                           vec_load_part(logits + at, count));
    vec_store_part(logits + at, kept, count);
}

static double softmax_loss(struct matrix logits, size_t first, const float *items,
                           const float *weights)
{
    double loss_sum = 0;
    for (size_t row = 0; row < logits.rows; row++) {
        size_t own = first + row;
        float *values = row_of(logits, row);
        float logit = values[own];
        FOR_VECTORS(logits.columns, mask_step, values, items, items[own]);
        values[own] = logit;
        float largest = exp_below_largest(values, logits.columns);
        float sum = sum_floats(values, logits.columns);
        float weight = weights == NULL ? 1 : weights[own];
        loss_sum += weight * (log_of_positive(vec_splat(sum))[0] + (largest - logit));
        move_floats(values, values, logits.columns, weight / sum, false);
        values[own] -= weight;
    }
    return loss_sum;
}
