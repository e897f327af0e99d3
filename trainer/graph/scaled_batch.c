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

bool label_is_scaled(const struct job_model *model)
{
    return model->task == TASK_REGRESSION && (model->label_center != 0 || model->label_scale != 1);
}

enum status scaled_batch_scale_labels(struct scaled_batch *scaled, const struct job_model *model,
                                      struct error *err)
{
    struct batch *batch = &scaled->batch;
    buffer_clear(&scaled->labels);
    float *labels = buffer_extend(&scaled->labels, batch->rows * sizeof *labels);
    if (labels == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t row = 0; row < batch->rows; row++) {
        labels[row] = (float)((batch->labels[row] - model->label_center) / model->label_scale);
    }
    batch->labels = labels;
    return STATUS_OK;
}

const float *scaled_batch_scores(struct scaled_batch *scaled, const struct job_model *model,
                                 const float *outputs)
{
    buffer_clear(&scaled->scores);
    float *scores = buffer_extend(&scaled->scores, scaled->batch.rows * sizeof *scores);
    for (size_t row = 0; scores != NULL && row < scaled->batch.rows; row++) {
        scores[row] = (float)(model->label_center + model->label_scale * outputs[row]);
    }
    return scores;
}

void scaled_batch_fini(struct scaled_batch *scaled)
{
    buffer_fini(&scaled->weights);
    buffer_fini(&scaled->labels);
    buffer_fini(&scaled->scores);
}
