#include "trainer/graph/scaled_batch.h"

double batch_weight(const struct batch *batch)
{
    if (batch->weights == NULL) {
        return (double)batch->rows;
    }
    double weight = 0;
    for (size_t row = 0; row < batch->rows; row++) {
        weight += batch->weights[row];
    }
    return weight;
}

enum status scaled_batch_set(struct scaled_batch *scaled, const struct batch *batch, double unit,
                             struct error *err)
{
    scaled->batch = *batch;
    scaled->unit = unit;
    if (unit == 1) {
        return STATUS_OK;
    }
    buffer_clear(&scaled->weights);
    float *weights = buffer_extend(&scaled->weights, batch->rows * sizeof *weights);
    if (weights == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t row = 0; row < batch->rows; row++) {
        weights[row] = (float)((batch->weights == NULL ? 1 : batch->weights[row]) / unit);
    }
    scaled->batch.weights = weights;
    return STATUS_OK;
}

void scaled_batch_fini(struct scaled_batch *scaled)
{
    buffer_fini(&scaled->weights);
}
