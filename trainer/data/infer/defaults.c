/* docs/internals/deciding-defaults.md gives each rule. Results are rounded to a few digits, which
 * also hides the last bits of one machine's logarithm. */
#include "trainer/data/infer/defaults.h"

#include "common/base/log.h"
#include "common/conf/format.h"
#include "trainer/data/infer/item_id.h"
#include "trainer/data/infer/knots.h"
#include "trainer/data/infer/sample.h"
#include "trainer/data/parse/line.h"
#include "trainer/job/retrieval_job.h"
#include "trainer/job/stored.h"
#include "trainer/job/workers.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define DENSE_KEY "train.dense_optimizer."
#define SPARSE_KEY "train.sparse_optimizer."

enum {
    EPOCH_STEPS_MIN = 512,
    BATCH_SIZE_MIN = 32,
    BATCH_SIZE_MAX = 16384,
    BATCH_SIZE_OF_STREAMS = 512,
    WARMUP_STEPS_MAX = 20,
    LABEL_SQUARE_RATIO_MAX = 32,
    LABEL_FLOAT_STEPS_MIN = 8, /* In a standard deviation. */
    /* The rows of a slice are each other's negatives. */
    RETRIEVAL_BATCH_SIZE_MIN = 256,
    RETRIEVAL_SLICE_ROWS = 512,

    WATCHED_ROWS_MIN = 100, /* Knots from fewer would hem in all the rows to come. */
    RAMPS_MIN = 2,
    RAMPS_MAX = 5,
    RAMPS_IN_ALL = 256,         /* Columns get fewer each, as far as that keeps to this. */
    QUANTILE_COLUMNS_MAX = 8192 /* data.numbers has no room for many more. */
};

static double clamp(double value, double low, double high)
{
    return fmin(fmax(value, low), high);
}

static bool reads(const struct conf_records *layers, size_t reader, size_t source)
{
    const struct job_layer *layer = layers->items[reader].values;
    const char *name = ((const struct job_layer *)layers->items[source].values)->name;
    if (layer->type == LAYER_EMBEDDING || layer->type == LAYER_LINEAR ||
        layer->type == LAYER_DENSE) {
        return false;
    }
    bool found = layer->inputs.count == 0 && reader == source + 1;
    for (size_t i = 0; i < layer->inputs.count; i++) {
        found |= strcmp(layer->inputs.items[i], name) == 0;
    }
    return found;
}

/* Whether model.layers counts on one input for each dense column: only `fc` takes any number. */
static bool fixes_dense_width(const struct conf_records *layers)
{
    bool follows_width[JOB_LAYERS_MAX] = {false};
    for (size_t i = 0; i < layers->count; i++) {
        uint64_t type = ((const struct job_layer *)layers->items[i].values)->type;
        follows_width[i] = type == LAYER_DENSE;
        for (size_t source = 0; source < i && type != LAYER_FC; source++) {
            follows_width[i] |= follows_width[source] && reads(layers, i, source);
        }
        if (follows_width[i] &&
            (i + 1 == layers->count || (type != LAYER_DENSE && type != LAYER_CONCAT))) {
            return true;
        }
    }
    return false;
}

/* Ranks that start at different times find different files in a watched folder, and must not
 * decide differently. */
static bool can_sample(const struct job *job)
{
    return !job->data.watch || job->cluster.trainers == 1;
}

static bool takes_quantiles(const struct job *job)
{
    if (!job_leaves_unset(job, "data.dense_transform")) {
        return job->data.dense_transform == TRANSFORM_QUANTILE;
    }
    return can_sample(job) && job->data.dense.count <= QUANTILE_COLUMNS_MAX &&
           !fixes_dense_width(&job->model.layers);
}

static size_t owner_count(const struct conf_options *options)
{
    size_t count = 0;
    for (size_t i = 0; i < options->count; i++) {
        count += i == 0 || strcmp(options->items[i].owner, options->items[i - 1].owner) != 0;
    }
    return count;
}

static bool lacks_knots(const struct job *job)
{
    return takes_quantiles(job) && owner_count(&job->data.numbers) < job->data.dense.count;
}

static bool lacks_output(const struct job *job, size_t index)
{
    if (!job_label(job, index).is_regression) {
        return job_label_lacks(job, index, "output_bias");
    }
    return job_label_lacks(job, index, "label_center") ||
           job_label_lacks(job, index, "label_scale");
}

bool defaults_need_rows(const struct job *job)
{
    bool lacks_any = lacks_knots(job) || (job->data.keep_negatives < 1 &&
                                          job_leaves_unset(job, "train.virtual_workers"));
    for (size_t i = 0; i < job->data.labels.count; i++) {
        lacks_any |= lacks_output(job, i);
    }
    lacks_any |= job->model.item.count > 1 && job->model.item_id == NULL;
    return lacks_any && can_sample(job);
}

static enum status check_classes(const struct job *job, const struct sample *sample, size_t index,
                                 struct error *err)
{
    const struct sampled_label *sampled = &sample->labels[index];
    struct job_label label = job_label(job, index);
    const char *origin = job_origin(job, "data.train");
    if (!sample->is_whole || sample->rows == 0) {
        return STATUS_OK;
    }
    if (sampled->rows == 0) {
        return FAIL(err, STATUS_INVALID,
                    "%s: data.train: none of the %" PRIu64 " rows has the label '%.200s'; check "
                    "its name, or take it out of data.label",
                    origin, sample->rows, label.name);
    }
    if (label.is_regression || (sampled->has_positive && sampled->has_negative)) {
        return STATUS_OK;
    }
    return FAIL(err, STATUS_INVALID,
                "%s: data.train: all %" PRIu64 " rows are %s, so a model could learn nothing from "
                "them; check data.label ('%.200s') and %s, or add rows of the other class",
                origin, sampled->rows, sampled->has_positive ? "positive" : "negative", label.name,
                label.is_one_of_several ? "its `positive` in model.tasks" : "data.positive");
}

static enum status decide_knots(struct job *job, const struct sample *sample, struct error *err)
{
    static const struct conf_key name_key = {.type = CONF_STRING};
    const struct conf_strings *names = &job->data.dense;
    size_t ramps = MIN_OF(MAX_OF(RAMPS_IN_ALL / names->count, RAMPS_MIN), RAMPS_MAX);
    const float *numbers = (const void *)sample->numbers.data;
    size_t rows = job->data.watch && sample->rows < WATCHED_ROWS_MIN ? 0 : sample->number_rows;
    float *column = memory_aligned(rows, sizeof *column);
    struct buffer text = {.failed = column == NULL};
    for (size_t i = 0; i < names->count && !text.failed; i++) {
        for (size_t row = 0; row < rows; row++) {
            column[row] = numbers[row * names->count + i];
        }
        buffer_printf(&text, "%s", i == 0 ? "{" : ", ");
        conf_format_value(&name_key, (const void *)&names->items[i], &text);
        buffer_printf(&text, ": ");
        knots_describe(column, rows, ramps, &text);
    }
    buffer_printf(&text, "}");
    enum status status =
        text.failed ? FAIL_NO_MEMORY(err) : job_decide_numbers(job, buffer_bytes(&text), err);
    buffer_fini(&text);
    free(column);
    return status;
}

static enum status decide_inputs(struct job *job, const struct sample *sample, struct error *err)
{
    TRY(job_decide(job, "data.dense_transform", err, takes_quantiles(job) ? "quantile" : "log1p"));
    if (lacks_knots(job)) {
        TRY(decide_knots(job, sample, err));
    }
    TRY(job_decide(job, "data.value_transform", err, "log"));
    /* In libsvm and its like, a list is a row's many features, which a mean would drown. */
    const struct line_format *format = line_format_of(job->data.format);
    return job_decide(job, "data.pooling", err,
                      format != NULL && format->has_values ? "sqrt" : "mean");
}

/* Labels are rounded as they are read, so the evaluation cannot show what was lost. */
static void warn_if_rounded(const char *name, double mean, double deviation)
{
    float size = (float)fabs(mean);
    double step = (double)(size - nextafterf(size, 0));
    if (deviation < LABEL_FLOAT_STEPS_MIN * step) {
        log_warning("label '%.200s' is near %.7g, where a 32-bit float rounds it and its scores to "
                    "multiples of %g, and its standard deviation is only %.3g; subtract a constant "
                    "from it",
                    name == NULL ? "label" : name, mean, step, deviation);
    }
}

static enum status decide_output(struct job *job, const struct sampled_label *sampled, size_t index,
                                 struct error *err)
{
    double rows = (double)sampled->rows;
    if (!job_label(job, index).is_regression) {
        /* Half a row of each class keeps it finite. */
        double positives = (sampled->weight > 0 ? sampled->mean : 0.5) * rows;
        double odds = (positives + 0.5) / (rows - positives + 0.5);
        return job_decide_label(job, index, "output_bias", err, "%.2f", log(odds));
    }
    double deviation = sampled->weight > 0 ? sqrt(sampled->squares / sampled->weight) : 0;
    if (deviation > 0 && job_label_lacks(job, index, "label_scale")) {
        warn_if_rounded(job_label(job, index).name, sampled->mean, deviation);
    }
    double scale = deviation > 0 ? deviation : fmax(fabs(sampled->mean), 1);
    TRY(job_decide_label(job, index, "label_center", err, "%.7g", sampled->mean));
    return job_decide_label(job, index, "label_scale", err, "%.3g",
                            clamp(scale, LABEL_SCALE_MIN, LABEL_SCALE_MAX));
}

/* The rows of a batch that data.keep_negatives leaves to train on. */
static uint64_t rows_kept(const struct job *job, const struct sample *sample)
{
    double negatives = sample->rows == 0 ? 1 : (double)sample->negative_rows / (double)sample->rows;
    return (uint64_t)ceil((double)job->train.batch_size *
                          (1 - negatives * (1 - job->data.keep_negatives)));
}

static uint64_t batch_size_for(const struct job *job, uint64_t rows)
{
    uint64_t size = rows == 0               ? BATCH_SIZE_OF_STREAMS
                    : job_is_retrieval(job) ? RETRIEVAL_BATCH_SIZE_MIN
                                            : BATCH_SIZE_MIN;
    size_t inputs = job->data.dense.count + job->data.sparse.count + job->data.fields.count;
    while (2 * size <= MIN_OF(rows / EPOCH_STEPS_MIN, BATCH_SIZE_MAX) &&
           2 * size * inputs <= JOB_BATCH_CELLS_MAX) {
        size *= 2;
    }
    return size;
}

static enum status decide_slices(struct job *job, const struct sample *sample, struct error *err)
{
    const char *key = "train.virtual_workers";
    const struct job_train *train = &job->train;
    if (!job_is_retrieval(job)) {
        return job_decide(job, key, err, "%zu", workers_for_batch(rows_kept(job, sample)));
    }
    TRY(job_decide(job, key, err, "%" PRIu64, MAX_OF(train->batch_size / RETRIEVAL_SLICE_ROWS, 1)));
    if (train->batch_size < 2 * (workers_are_virtual(job) ? train->virtual_workers : 1)) {
        return FAIL(
            err, STATUS_INVALID,
            "%s: train.batch_size: a row that is alone in its slice has no negatives; raise "
            "this, or lower %s",
            job_origin(job, "train.batch_size"), key);
    }
    return STATUS_OK;
}

/* What a row adds to the squared gradient of a linear weight. Of several labels the weakest counts,
 * since a larger start would keep it from learning; one that is far weaker would leave no start. */
static double row_square(const struct job *job)
{
    double least = INFINITY;
    double most = 0;
    for (size_t i = 0; i < job->data.labels.count; i++) {
        struct job_label label = job_label(job, i);
        double rate = 1 / (1 + exp(-label.output_bias));
        double square = label.weight * label.weight * (label.is_regression ? 4 : rate * (1 - rate));
        least = fmin(least, square);
        most = fmax(most, square);
    }
    return clamp(least, most / LABEL_SQUARE_RATIO_MAX, most);
}

/* Adagrad's first step is as long as its rate, whatever the gradient, unless the sum of squares
 * starts above 0. It starts at what a few rows add to a linear weight's, in a mean over the batch.
 */
static enum status decide_sparse_rate(struct job *job, struct error *err)
{
    uint64_t type = job->train.sparse_optimizer.type;
    if (type != OPTIMIZER_ADAGRAD && type != OPTIMIZER_ROWWISE_ADAGRAD) {
        return STATUS_OK;
    }
    /* The loss of retrieval has no linear weights, and rare items gain from a long first step. */
    if (job_is_retrieval(job)) {
        TRY(job_decide(job, SPARSE_KEY "lr", err, "0.1"));
        return job_decide(job, SPARSE_KEY "initial_accumulator", err, "0");
    }
    double rows = job->model.layers.count == 0 && job->model.type == MODEL_LR ? 1 : 8;
    double batch_size = (double)job->train.batch_size;
    TRY(job_decide(job, SPARSE_KEY "lr", err, "0.03"));
    return job_decide(job, SPARSE_KEY "initial_accumulator", err, "%.2g",
                      rows * row_square(job) / (batch_size * batch_size));
}

static bool lacks_dense_rate(const struct job *job)
{
    return job->train.dense_optimizer.type == OPTIMIZER_ADAM &&
           job_leaves_unset(job, DENSE_KEY "lr");
}

/* A warm start has no need of a fast beginning. */
static bool lacks_schedule(const struct job *job)
{
    return lacks_dense_rate(job) && job->checkpoint.init_from.local == NULL &&
           job_leaves_unset(job, DENSE_KEY "decay") &&
           job_leaves_unset(job, DENSE_KEY "decay_steps") &&
           job_leaves_unset(job, DENSE_KEY "final_lr");
}

/* The schedule spans the first epoch, so that more epochs change nothing before them. `rows` is 0
 * unless they were counted for the batch size. */
static enum status decide_dense_rate(struct job *job, uint64_t rows, struct error *err)
{
    if (!lacks_dense_rate(job)) {
        return STATUS_OK;
    }
    /* With no hidden layer to multiply them, the weights have farther to go. */
    bool is_shallow = job->model.layers.count == 0 &&
                      (job->model.type == MODEL_LR || job->model.type == MODEL_FM);
    double factor = is_shallow ? 5 : 1;
    if (rows == 0 || !lacks_schedule(job) || job_is_retrieval(job)) {
        double rate = clamp(0.001 * sqrt((double)job->train.batch_size / 128), 0.001, 0.004);
        TRY(job_decide(job, DENSE_KEY "lr", err, "%.2g",
                       fmax(factor * rate, job->train.dense_optimizer.final_lr)));
        return job_decide(job, DENSE_KEY "warmup_steps", err, "%d", WARMUP_STEPS_MAX);
    }
    uint64_t steps = round_up(rows, job->train.batch_size) / job->train.batch_size;
    double rate = clamp(0.14 / sqrt((double)steps), 0.001, 0.01);
    TRY(job_decide(job, DENSE_KEY "lr", err, "%.2g", factor * rate));
    TRY(job_decide(job, DENSE_KEY "warmup_steps", err, "%" PRIu64,
                   MIN_OF(steps / 8, WARMUP_STEPS_MAX)));
    TRY(job_decide(job, DENSE_KEY "decay", err, "linear"));
    TRY(job_decide(job, DENSE_KEY "decay_steps", err, "%" PRIu64, MAX_OF(steps, EPOCH_STEPS_MIN)));
    return job_decide(job, DENSE_KEY "final_lr", err, "%.2g", factor * 0.0005);
}

static enum status decide(struct job *job, const struct sample_request *request,
                          struct sample *sample, struct error *err)
{
    if (request->wants_rows || request->wants_classes || request->wants_count) {
        TRY(sample_take(sample, job, request, err));
    }
    for (size_t i = 0; request->wants_classes && i < job->data.labels.count; i++) {
        TRY(check_classes(job, sample, i, err));
    }
    TRY(decide_inputs(job, sample, err));
    for (size_t i = 0; i < job->data.labels.count; i++) {
        TRY(decide_output(job, &sample->labels[i], i, err));
    }
    TRY(job_decide(job, "train.batch_size", err, "%" PRIu64,
                   batch_size_for(job, sample->total_rows)));
    TRY(decide_slices(job, sample, err));
    TRY(decide_sparse_rate(job, err));
    return decide_dense_rate(job, sample->total_rows, err);
}

enum status defaults_decide(struct job *job, bool is_new, const atomic_bool *stop,
                            struct error *err)
{
    if (job_is_retrieval(job)) {
        TRY(item_id_decide(job, can_sample(job), err));
    }
    bool is_watched = job->data.watch;
    struct sample_request request = {
        .wants_rows = defaults_need_rows(job),
        .wants_classes =
            is_new && !is_watched && (job->data.labels.count > 1 || labels_count_binary(job) > 0),
        .wants_count = !is_watched && job_leaves_unset(job, "train.batch_size"),
        .stop = stop};
    struct sample sample = {0};
    enum status status = decide(job, &request, &sample, err);
    sample_fini(&sample);
    return status;
}
