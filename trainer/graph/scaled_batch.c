#include "trainer/graph/scaled_batch.h"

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

bool labels_are_scaled(const struct features *features)
{
    for (size_t i = 0; i < features->label_count; i++) {
        const struct feature_label *label = &features->labels[i];
        if (label->regression && (label->center != 0 || label->scale != 1)) {
            return true;
        }
    }
    return false;
}

enum status scaled_batch_scale_labels(struct scaled_batch *scaled, const struct features *features,
                                      struct error *err)
{
    struct batch *batch = &scaled->batch;
    size_t count = batch->rows * features->label_count;
    buffer_clear(&scaled->labels);
    float *labels = buffer_extend(&scaled->labels, count * sizeof *labels);
    if (labels == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t head = 0; head < features->label_count; head++) {
        const struct feature_label *label = &features->labels[head];
        for (size_t i = head; i < count; i += features->label_count) {
            labels[i] = label->regression
                            ? (float)((batch->labels[i] - label->center) / label->scale)
                            : batch->labels[i];
        }
    }
    batch->labels = labels;
    return STATUS_OK;
}

const float *scaled_batch_scores(struct scaled_batch *scaled, const struct features *features,
                                 const float *outputs)
{
    size_t count = scaled->batch.rows * features->label_count;
    buffer_clear(&scaled->scores);
    float *scores = buffer_extend(&scaled->scores, count * sizeof *scores);
    for (size_t head = 0; scores != NULL && head < features->label_count; head++) {
        const struct feature_label *label = &features->labels[head];
        for (size_t i = head; i < count; i += features->label_count) {
            scores[i] =
                label->regression ? (float)(label->center + label->scale * outputs[i]) : outputs[i];
        }
    }
    return scores;
}

void scaled_batch_fini(struct scaled_batch *scaled)
{
    buffer_fini(&scaled->weights);
    buffer_fini(&scaled->labels);
    buffer_fini(&scaled->scores);
}
