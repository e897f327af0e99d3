#include "trainer/data/label_runs.h"

#include "trainer/data/dataset_files.h"
#include "trainer/data/parse/batch_storage.h"

#include <math.h>
#include <stdlib.h>

/* Labels may drift, and other lanes may make up for what one lacks. So unless the job sees a whole
 * window of one label, this share of another window must lie outside its range. */
#define OUTSIDE_SHARE_MIN 0.6

enum {
    LABEL_SAMPLE_MIN = 256,
    ROWS_PER_SAMPLED = 32,
    EVIDENCE_ROWS = 40 /* By chance, a sample lacks labels that it should have so many of: e^-40. */
};

enum status label_runs_create(const struct dataset *dataset, const struct features *features,
                              size_t window_rows, bool is_only_lane, struct label_runs **out,
                              struct error *err)
{
    struct label_runs *runs = *out = calloc(1, sizeof *runs);
    if (runs == NULL || (runs->batch = batch_create(features, 1)) == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    runs->first = calloc(features->label_count, sizeof *runs->first);
    runs->latest = calloc(features->label_count, sizeof *runs->latest);
    if (runs->first == NULL || runs->latest == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    runs->dataset = dataset;
    runs->is_only_lane = is_only_lane;
    runs->sample_rows =
        MIN_OF(MAX_OF(window_rows / ROWS_PER_SAMPLED, LABEL_SAMPLE_MIN), LABEL_SAMPLE_MAX);
    struct layout_request request = {dataset->job, features, true, .kept = &dataset->kept};
    return builder_init(&runs->builder, &request, 1, err);
}

void label_runs_destroy(struct label_runs *runs)
{
    if (runs != NULL) {
        builder_fini(&runs->builder);
        batch_destroy(runs->batch);
        free(runs->first);
        free(runs->latest);
        free(runs);
    }
}

void label_runs_forget(struct label_runs *runs)
{
    runs->has_first = false;
}

/* Fills a sample for each label, and returns whether it found any row. A wrong one is for its
 * worker to report. */
static bool take_samples(struct label_runs *runs, const struct window *window,
                         struct label_sample *samples)
{
    const struct window_row *rows = (const void *)window->rows.data;
    const struct recipe *recipe = runs->builder.recipe;
    size_t count = MIN_OF(runs->sample_rows, window->row_count);
    for (size_t i = 0; i < recipe->features.label_count; i++) {
        samples[i].count = 0;
        samples[i].least = INFINITY;
        samples[i].most = -INFINITY;
    }
    bool has_rows = false;
    for (size_t at = 0; at < count; at++) {
        const struct window_row *row = &rows[at * window->row_count / count];
        struct bytes text = {window->text.data + row->offset, row->size};
        struct error ignored;
        builder_start(&runs->builder, runs->batch);
        if (builder_add(&runs->builder, runs->dataset->files[row->file].layout, text, &ignored) !=
            STATUS_OK) {
            continue;
        }
        has_rows = true;
        for (size_t i = 0; i < recipe->features.label_count; i++) {
            float label = label_resolve(&recipe->labels[i], runs->batch->labels[i]);
            if (!isnan(label)) {
                samples[i].labels[samples[i].count++] = label;
                samples[i].least = fminf(samples[i].least, label);
                samples[i].most = fmaxf(samples[i].most, label);
            }
        }
    }
    return has_rows;
}

static bool lacks_labels_of(const struct label_runs *runs, const struct label_sample *sample,
                            const struct label_sample *other)
{
    size_t outside = 0;
    for (size_t i = 0; i < other->count; i++) {
        outside += other->labels[i] < sample->least || other->labels[i] > sample->most;
    }
    return outside >= EVIDENCE_ROWS && outside * sample->count >= EVIDENCE_ROWS * other->count &&
           ((runs->is_only_lane && sample->least == sample->most) ||
            (double)outside >= OUTSIDE_SHARE_MIN * (double)other->count);
}

enum status label_runs_check(struct label_runs *runs, const struct window *window,
                             struct error *err)
{
    if (!runs->has_first) {
        runs->has_first = !window->ends_epoch && take_samples(runs, window, runs->first);
        return STATUS_OK;
    }
    take_samples(runs, window, runs->latest);
    bool has_runs = false;
    for (size_t i = 0; i < runs->builder.recipe->features.label_count; i++) {
        has_runs |= lacks_labels_of(runs, &runs->first[i], &runs->latest[i]) ||
                    lacks_labels_of(runs, &runs->latest[i], &runs->first[i]);
    }
    if (!has_runs) {
        return STATUS_OK;
    }
    const struct window_row *row = (const void *)window->rows.data;
    const struct dataset *dataset = runs->dataset;
    return FAIL(err, STATUS_INVALID,
                "%s: the labels come in runs too long for data.shuffle_rows (%zu) to mix, so the "
                "model would learn only the last run; save the rows as plain text or in small row "
                "groups, which are mixed by blocks, or shuffle them once, or raise "
                "data.shuffle_rows to their count; if the order is meant, set data.shuffle to "
                "false",
                dataset->files[row->file].path, (size_t)dataset->job->data.shuffle_rows);
}
