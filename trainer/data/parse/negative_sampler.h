/* negative_sampler.h: data.keep_negatives, for one batch at a time. A row is negative if none of
 * its binary labels is above 0. The kept ones take over the weight of the others, so every sum over
 * the batch keeps its expected value, whichever label it is of. One thread at a time. */
#pragma once

#include "trainer/data/parse/batch_storage.h"

/* A zeroed one keeps all rows. */
struct negative_sampler {
    double drop_share;
    double debt; /* Each negative adds `drop_share`, and one is dropped whenever that makes 1. */
    size_t dropped;
};

/* `labels` are one row's. */
bool row_is_negative(const struct features *features, const float *labels);

/* `draw` is random, and decides which rows are kept. */
static inline struct negative_sampler negative_sampler_start(double keep_share, uint64_t draw)
{
    return (struct negative_sampler){1 - keep_share, (double)(draw >> 11) * 0x1p-53, 0};
}

bool negative_sampler_drops(struct negative_sampler *sampler, const struct features *features,
                            const float *labels);
/* Scales the weights of the batch's negatives. False if rows were dropped, and it has none. */
bool negative_sampler_reweigh(const struct negative_sampler *sampler,
                              const struct features *features, struct batch_storage *storage);
