/* The sample is systematic, and is weighted by the counts that it came to. With a coin for each row
 * and a fixed weight, a small batch's total weight would vary, and its mean would be biased. */
#include "trainer/data/parse/negative_sampler.h"

#include <float.h>

bool row_is_negative(const struct features *features, const float *labels)
{
    for (size_t i = 0; i < features->label_count; i++) {
        if (labels[i] > 0 && !features->labels[i].regression) {
            return false;
        }
    }
    return true;
}

bool negative_sampler_drops(struct negative_sampler *sampler, const struct features *features,
                            const float *labels)
{
    if (!row_is_negative(features, labels)) {
        return false;
    }
    sampler->debt += sampler->drop_share;
    bool drops = sampler->debt >= 1;
    sampler->debt -= drops;
    sampler->dropped += drops;
    return drops;
}

bool negative_sampler_reweigh(const struct negative_sampler *sampler,
                              const struct features *features, struct batch_storage *storage)
{
    if (sampler->dropped == 0) {
        return true;
    }
    size_t kept = 0;
    for (size_t row = 0; row < storage->batch.rows; row++) {
        kept += row_is_negative(features, storage->labels + row * features->label_count);
    }
    for (size_t row = 0; row < storage->batch.rows; row++) {
        if (row_is_negative(features, storage->labels + row * features->label_count)) {
            double weight =
                storage->weights[row] * (double)(kept + sampler->dropped) / (double)kept;
            storage->weights[row] = (float)MIN_OF(weight, FLT_MAX);
        }
    }
    return kept > 0;
}
