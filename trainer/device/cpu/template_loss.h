/* template_loss.h: the sigmoid, cross-entropy from logits, and squared error. A part of template.h.
 */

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

/* Sums by lane, in doubles so that a batch of any size keeps its precision. */
struct loss_sums {
    double loss[SUM_LANES], weight[SUM_LANES];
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
    float weights[LANES];
    vec_store(entropies, weight * entropy);
    vec_store(weights, weight);
    for (size_t lane = 0; lane < count; lane++) {
        sums->loss[at % SUM_LANES + lane] += entropies[lane];
        sums->weight[at % SUM_LANES + lane] += weights[lane];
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
        sums->weight[at % SUM_LANES + lane] += weight;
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
    loss->weight_sum = 0;
    for (size_t lane = 0; lane < SUM_LANES; lane++) {
        loss->loss_sum += sums.loss[lane];
        loss->weight_sum += sums.weight[lane];
    }
}
