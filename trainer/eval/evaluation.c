#include "trainer/eval/evaluation.h"

#include "trainer/eval/measures.h"

#include <math.h>
#include <stdlib.h>

struct grouped_row {
    uint64_t group;
    float logit, label;
};

struct tally {
    bool is_binary, has_groups;
    struct metrics metrics;
    struct buffer grouped; /* struct grouped_row each */
    uint64_t rows;
    double scores, labels, squared_errors;
};

const char *measure_name(enum measure measure)
{
    static const char *const names[MEASURE_COUNT] = {"auc", "logloss", "rmse", "calibration",
                                                     "group_auc"};
    return names[measure];
}

/* Batches come in input order, so the sums do not depend on the count of threads. */
static enum status add_batch(void *context, const struct batch *batch,
                             const struct program_output *output, struct error *err)
{
    struct tally *tally = context;
    for (size_t row = 0; row < batch->rows; row++) {
        double error = (double)output->scores[row] - batch->labels[row];
        tally->scores += output->scores[row];
        tally->labels += batch->labels[row];
        tally->squared_errors += error * error;
        if (tally->has_groups) {
            struct bytes group = batch_kept_text(batch, row);
            struct grouped_row grouped = {hash_bytes(group.data, group.size, 0),
                                          output->logits[row], batch->labels[row]};
            buffer_append(&tally->grouped, &grouped, sizeof grouped);
        }
    }
    tally->rows += batch->rows;
    bool is_added = !tally->is_binary ||
                    metrics_add(&tally->metrics, output->logits, batch->labels, batch->rows);
    return is_added && !tally->grouped.failed ? STATUS_OK : FAIL_NO_MEMORY(err);
}

static int compare_rows(const void *a, const void *b)
{
    const struct grouped_row *left = a;
    const struct grouped_row *right = b;
    if (left->group != right->group) {
        return left->group < right->group ? -1 : 1;
    }
    return (left->logit > right->logit) - (left->logit < right->logit);
}

/* Of rows sorted by logit. A tie counts half. NAN with one class. */
static double sorted_auc(const struct grouped_row *rows, size_t count)
{
    double negatives = 0;
    double positives = 0;
    double ordered_pairs = 0;
    for (size_t start = 0, end = 0; start < count; start = end) {
        double tied_positives = 0;
        do {
            tied_positives += rows[end++].label;
        } while (end < count && rows[end].logit == rows[start].logit);
        double tied_negatives = (double)(end - start) - tied_positives;
        ordered_pairs += tied_positives * (negatives + tied_negatives / 2);
        negatives += tied_negatives;
        positives += tied_positives;
    }
    return positives > 0 && negatives > 0 ? ordered_pairs / (positives * negatives) : NAN;
}

/* The mean of the groups' AUCs, weighted by their rows, over the groups that have both labels. */
static double group_auc(struct buffer *grouped)
{
    struct grouped_row *rows = (struct grouped_row *)grouped->data;
    size_t count = grouped->size / sizeof *rows;
    if (count > 0) {
        qsort(rows, count, sizeof *rows, compare_rows);
    }
    double sum = 0;
    double weight = 0;
    for (size_t start = 0, end = 0; start < count; start = end) {
        while (end < count && rows[end].group == rows[start].group) {
            end++;
        }
        double auc = sorted_auc(rows + start, end - start);
        sum += isnan(auc) ? 0 : auc * (double)(end - start);
        weight += isnan(auc) ? 0 : (double)(end - start);
    }
    return weight > 0 ? sum / weight : NAN;
}

static void set(struct evaluation *evaluation, enum measure measure, double value)
{
    evaluation->has[measure] = true;
    evaluation->values[measure] = value;
}

enum status evaluation_run(const struct scorer *scorer, const struct dataset *dataset,
                           struct evaluation *evaluation, struct error *err)
{
    const struct job *job = scorer->setup->job;
    struct tally tally = {.is_binary = job->model.task != TASK_REGRESSION,
                          .has_groups = job->train.eval_group != NULL};
    enum status status = scorer_run(scorer, dataset, add_batch, &tally, err);
    if (status == STATUS_OK) {
        *evaluation = (struct evaluation){.is_set = true, .rows = tally.rows};
        if (tally.is_binary) {
            set(evaluation, MEASURE_AUC, metrics_auc(&tally.metrics));
            set(evaluation, MEASURE_LOGLOSS, metrics_logloss(&tally.metrics));
        } else {
            set(evaluation, MEASURE_RMSE,
                tally.rows > 0 ? sqrt(tally.squared_errors / (double)tally.rows) : NAN);
        }
        set(evaluation, MEASURE_CALIBRATION, tally.labels != 0 ? tally.scores / tally.labels : NAN);
        if (tally.has_groups) {
            set(evaluation, MEASURE_GROUP_AUC, group_auc(&tally.grouped));
        }
    }
    metrics_fini(&tally.metrics);
    buffer_fini(&tally.grouped);
    return status;
}
