/* The kernels that score a step's rows, and find their losses. */
#include "trainer/device/cuda/launch.h"

/* A row. One whose label is missing gets no weight. */
static __global__ void score(size_t threads, float *scope, kernel_call c, const float *labels,
                             const float *weights, size_t heads, float *results)
{
    THREAD(row);
    size_t place = row * heads + c.head, count = threads * heads;
    float logit = at(scope, c.x, row, 0);
    float odds = expf(-fabsf(logit)); /* Of the rarer label. */
    float prediction = c.regression ? logit : (logit < 0 ? odds : 1) / (odds + 1);
    results[place] = logit;
    results[count + place] = prediction;
    if (c.kernel == KERNEL_LOSS) {
        bool is_missing = isnan(labels[place]);
        float label = is_missing ? 0 : labels[place];
        float weight = is_missing ? 0 : weights[row] * c.amount;
        float error = prediction - label;
        float entropy = (logit < 0 ? 0 : logit) - logit * label + log1pf(odds);
        at(scope, c.dx, row, 0) = weight * (c.regression ? 2 * error : error);
        results[2 * count + place] = weight * (c.regression ? error * error : entropy);
    }
}

/* A row. */
static __global__ void match(size_t threads, float *scope, kernel_call c, float *results)
{
    THREAD(row);
    results[row] = results[threads + row] =
        dot(&at(scope, c.x, row, 0), &at(scope, c.factor, row, 0), c.x.columns);
}

/* A row. `saved` starts with these, and has the bands' logits after two floats for each row. */
static __global__ void log_frequencies(size_t threads, const gpu_field *fields, const float *rows,
                                       float *scope, kernel_call c)
{
    THREAD(row);
    float count = rows[entry_row(fields, c.first_field, row)];
    scope[c.saved.offset + row] = logf(fmaxf(count, 0) + c.amount);
}

/* A query of the band, in one of its slices. */
static __global__ void softmax_loss(size_t threads, const gpu_field *fields, float *scope,
                                    kernel_call c, gpu_band band, const float *weights,
                                    float *losses)
{
    THREAD(i);
    size_t rows = band.slice_rows, own = band.first + i % band.rows;
    size_t first_row = band.first_row + i / band.rows * rows;
    const uint32_t *items = (const uint32_t *)fields + fields[c.first_field].slots + first_row;
    const float *corrections = scope + c.saved.offset + first_row;
    float *logits = scope + band.logits + i * rows;
    float largest = -INFINITY, sum = 0;
    for (size_t j = 0; j < rows; j++) {
        bool is_copy = j != own && items[j] == items[own];
        logits[j] = is_copy ? -INFINITY : logits[j] - corrections[j];
        largest = fmaxf(largest, logits[j]);
    }
    float logit = logits[own];
    for (size_t j = 0; j < rows; j++) {
        sum += logits[j] = expf(logits[j] - largest);
    }
    float weight = weights[first_row + own];
    losses[first_row + own] = weight * (logf(sum) + (largest - logit));
    for (size_t j = 0; j < rows; j++) {
        logits[j] = logits[j] * (weight / sum) - (j == own ? weight : 0);
    }
}

cudaError_t kernels_match_band(const gpu_step *step, const kernel_call *call, const gpu_band *band,
                               size_t slices)
{
    return launch(step->stream, softmax_loss, slices * band->rows, step->fields, step->scope, *call,
                  *band, step->weights, step->results + 2 * step->rows);
}

/* An element of y. */
static __global__ void output(size_t threads, float *scope, view y, float *results)
{
    THREAD(i);
    results[i] = at(scope, y, i / y.columns, i % y.columns);
}

/* An id. The uses of its runs lie together. */
static __global__ void count_items(size_t threads, const gpu_id *ids, const gpu_run *runs,
                                   const gpu_use *uses, size_t field, const gpu_slice *slices,
                                   float *gradients)
{
    THREAD(i);
    const gpu_id id = ids[i];
    if (id.first_run < id.end_run && uses[runs[id.first_run].first_use].field == field) {
        float share = (float)(slices[id.slice].weight / (double)slices[id.slice].rows);
        gradients[id.gradient] -=
            share * (float)(runs[id.end_run - 1].end_use - runs[id.first_run].first_use);
    }
}

cudaError_t launch_heads(const gpu_step &s, const kernel_call &c)
{
    switch (c.kernel) {
    case KERNEL_MATCH:
        return launch(s.stream, match, s.rows, s.scope, c, s.results);
    case KERNEL_MATCH_LOSS:
        return launch(s.stream, log_frequencies, s.rows, s.fields, s.table_rows, s.scope, c);
    case KERNEL_OUTPUT:
        return launch(s.stream, output, s.rows * c.y.columns, s.scope, c.y, s.results);
    case KERNEL_COUNT:
        return launch(s.stream, count_items, s.id_count, s.ids, s.runs, s.uses, c.first_field,
                      s.slices, s.row_gradients);
    default:
        return launch(s.stream, score, s.rows, s.scope, c, s.labels, s.weights, s.heads, s.results);
    }
}
