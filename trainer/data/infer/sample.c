#include "trainer/data/infer/sample.h"

#include "trainer/data/dataset_files.h"
#include "trainer/data/feed.h"
#include "trainer/data/infer/preview.h"
#include "trainer/data/input/source.h"
#include "trainer/data/parse/batch_storage.h"
#include "trainer/data/parse/negative_sampler.h"
#include "trainer/data/row_index.h"

#include <math.h>

enum {
    SAMPLE_ROWS = 32768,
    SAMPLE_NUMBERS_MAX = 1 << 22,
    LABEL_ROWS_MIN = 256, /* For a label that most rows lack. */
    BATCH_ROWS = 256,
    SHUFFLE_ROWS = 1 << 19
};

struct sampler {
    struct sample *sample;
    const struct sample_request *request;
    const struct job *job; /* A copy, which reads the numbers as they are. */
    struct features *features;
    struct dataset *dataset;
    size_t rows_wanted;
};

static void add_label(struct sampled_label *sampled, float label, float weight)
{
    sampled->rows++;
    sampled->has_positive |= label > 0;
    sampled->has_negative |= label < 1;
    if (weight > 0) {
        double before = label - sampled->mean;
        sampled->weight += weight;
        sampled->mean += before * weight / sampled->weight;
        sampled->squares += weight * before * (label - sampled->mean);
    }
}

static void add_row(struct sampler *sampler, const float *labels, float weight,
                    const float *numbers)
{
    struct sample *sample = sampler->sample;
    size_t count = sampler->features->dense_count;
    if (sample->rows++ < sampler->rows_wanted && sample->number_rows * count < SAMPLE_NUMBERS_MAX) {
        buffer_append(&sample->numbers, numbers, count * sizeof *numbers);
        sample->number_rows++;
    }
    sample->negative_rows += row_is_negative(sampler->features, labels);
    for (size_t i = 0; i < sampler->features->label_count; i++) {
        if (!isnan(labels[i])) {
            add_label(&sample->labels[i], labels[i], weight);
        }
    }
}

static bool has_enough(const struct sampler *sampler)
{
    bool is_enough = sampler->sample->rows >= sampler->rows_wanted;
    for (size_t i = 0; is_enough && i < sampler->features->label_count; i++) {
        const struct sampled_label *label = &sampler->sample->labels[i];
        bool has_classes = sampler->features->labels[i].regression
                               ? label->rows > 0
                               : label->has_positive && label->has_negative;
        is_enough = label->rows >= MIN_OF(sampler->rows_wanted, LABEL_ROWS_MIN) &&
                    (has_classes || !sampler->request->wants_classes);
    }
    return is_enough;
}

static enum status read_batches(struct sampler *sampler, struct feed *feed, struct batch *batch,
                                struct error *err)
{
    const atomic_bool *stop = sampler->request->stop;
    size_t count = sampler->features->dense_count;
    while (!has_enough(sampler) &&
           feed_skipped_rows(feed) <= MAX_OF(sampler->sample->rows, SAMPLE_ROWS)) {
        if (*stop || !feed_await(feed, 0, stop)) {
            return FAIL(err, STATUS_CANCELLED, "interrupted");
        }
        TRY(feed_next(feed, 0, batch, err));
        for (size_t row = 0; row < batch->rows; row++) {
            add_row(sampler, batch->labels + row * sampler->features->label_count,
                    batch->weights == NULL ? 1 : batch->weights[row],
                    batch_storage_of(batch)->dense + row * count);
        }
    }
    return STATUS_OK;
}

static enum status read_shuffled(struct sampler *sampler, struct error *err)
{
    struct feed_options options = {
        .workers = 1, .batch_size = BATCH_ROWS, .epochs = 1, .training = true, .is_sample = true};
    struct batch *batch = batch_create(sampler->features, BATCH_ROWS);
    struct feed *feed = NULL;
    enum status status =
        batch == NULL ? FAIL_NO_MEMORY(err)
                      : feed_create(sampler->dataset, sampler->features, &options, &feed, err);
    if (status == STATUS_OK) {
        status = read_batches(sampler, feed, batch, err);
    }
    /* With a wrong row, training has a better reason to give than any that follows from this. */
    sampler->sample->is_whole = status == STATUS_END && feed_skipped_rows(feed) == 0;
    feed_destroy(feed);
    batch_destroy(batch);
    return status == STATUS_END ? STATUS_OK : status;
}

static enum status add_previewed(void *context, const struct preview_row *row, struct error *err)
{
    (void)err;
    struct sampler *sampler = context;
    add_row(sampler, row->labels, row->weight, row->dense);
    sampler->sample->is_whole &= !row->is_last && !has_enough(sampler);
    return has_enough(sampler) ? STATUS_END : STATUS_OK;
}

/* Standard input can only be looked at from its start, and a watched file may still be growing. */
static enum status read_first_rows(struct sampler *sampler, size_t files, struct error *err)
{
    sampler->sample->is_whole = !sampler->job->data.watch;
    for (size_t i = 0; i < files && !has_enough(sampler); i++) {
        struct dataset file = *sampler->dataset;
        file.files += i;
        TRY(preview_visit(&file, sampler->features, SAMPLE_ROWS, add_previewed, sampler, err));
        sampler->sample->is_whole &= i + 1 == files || !has_enough(sampler);
    }
    return STATUS_OK;
}

static enum status take(struct sampler *sampler, struct error *err)
{
    const struct sample_request *request = sampler->request;
    const struct job *job = sampler->job;
    TRY(features_create(job, &sampler->features, err));
    TRY(dataset_open_train(job, &sampler->dataset, err));
    if (request->wants_count) {
        TRY(row_index_count(sampler->dataset, request->stop, &sampler->sample->total_rows, err));
    }
    if (!request->wants_rows && !request->wants_classes) {
        return STATUS_OK;
    }
    sampler->rows_wanted = request->wants_rows ? SAMPLE_ROWS : 0;
    size_t files = sampler->dataset->file_count;
    if (job->data.watch || dataset_reads_stdin(sampler->dataset)) {
        return read_first_rows(sampler, files, err);
    }
    if (!request->wants_rows) {
        /* The first few rows mostly have both classes, and a feed would read a whole window. */
        TRY(read_first_rows(sampler, 1, err));
        if (has_enough(sampler)) {
            return STATUS_OK;
        }
        *sampler->sample = (struct sample){.total_rows = sampler->sample->total_rows};
    }
    return read_shuffled(sampler, err);
}

enum status sample_take(struct sample *sample, const struct job *job,
                        const struct sample_request *request, struct error *err)
{
    struct job copy = *job;
    struct sampler sampler = {.sample = sample, .request = request, .job = &copy};
    struct job_data *data = &copy.data;
    copy.seed = 0;
    copy.train.batch_size = 1;
    data->dense_transform = TRANSFORM_QUANTILE;
    data->numbers.count = 0;
    data->keep_negatives = 1;
    data->shuffle = true;
    data->shuffle_rows = MIN_OF(data->shuffle_rows, SHUFFLE_ROWS);
    data->on_error = ON_ERROR_SKIP;
    data->max_error_rate = 1;
    data->is_sampled = true;
    enum status status = take(&sampler, err);
    status = job->data.watch ? dataset_advise(status, err) : status;
    dataset_close(sampler.dataset);
    features_destroy(sampler.features);
    return status == STATUS_OK && sample->numbers.failed ? FAIL_NO_MEMORY(err) : status;
}

void sample_fini(struct sample *sample)
{
    buffer_fini(&sample->numbers);
}
