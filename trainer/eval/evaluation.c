#include "trainer/eval/evaluation.h"

#include "common/base/log.h"
#include "trainer/eval/measures.h"

#include <math.h>
#include <stdlib.h>

#define LOSS_TIE 1e-4 /* Losses that differ by a lesser share count as equal. */

struct __attribute__((packed, aligned(4))) grouped_row {
    uint64_t group;
    float logit, label, weight;
};

struct tally {
    bool is_binary, has_groups;
    struct metrics metrics;
    struct buffer grouped; /* struct grouped_row each */
    uint64_t rows;
    double weight;
    double scores, labels, squared_errors; /* Weighted sums. */
    /* Of the labels, by West's update: a plain sum of squares would lose a small spread. */
    double mean, squared_deviations;
};

const char *measure_name(enum measure measure)
{
    static const char *const names[MEASURE_COUNT] = {
        "auc", "logloss", "rmse", "calibration", "group_auc", "constant_logloss", "constant_rmse"};
    return names[measure];
}

const char *measure_title(enum measure measure)
{
    static const char *const titles[MEASURE_COUNT] = {"AUC",
                                                      "logloss",
                                                      "RMSE",
                                                      "calibration",
                                                      "group AUC",
                                                      "a constant's logloss",
                                                      "a constant's RMSE"};
    return titles[measure];
}

bool measure_is_loss(enum measure measure)
{
    return measure == MEASURE_LOGLOSS || measure == MEASURE_RMSE;
}

/* Batches come in input order, so the sums do not depend on the count of threads. */
static enum status add_batch(void *context, const struct batch *batch,
                             const struct program_output *output, struct error *err)
{
    struct tally *tally = context;
    for (size_t row = 0; row < batch->rows; row++) {
        float weight = batch->weights == NULL ? 1 : batch->weights[row];
        if (weight == 0) {
            continue;
        }
        double score = output->scores[row];
        double label = batch->labels[row];
        tally->weight += weight;
        tally->scores += weight * score;
        tally->labels += weight * label;
        tally->squared_errors += weight * (score - label) * (score - label);
        double deviation = label - tally->mean;
        tally->mean += deviation * (weight / tally->weight);
        tally->squared_deviations += weight * deviation * (label - tally->mean);
        if (tally->has_groups) {
            struct bytes group = batch_kept_text(batch, row, 0);
            struct grouped_row grouped = {hash_bytes(group.data, group.size, 0),
                                          output->logits[row], batch->labels[row], weight};
            buffer_append(&tally->grouped, &grouped, sizeof grouped);
        }
    }
    tally->rows += batch->rows;
    bool is_added = !tally->is_binary || metrics_add(&tally->metrics, output->logits, batch->labels,
                                                     batch->weights, batch->rows);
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

/* Of rows sorted by logit. */
static struct auc_sum sum_pairs(const struct grouped_row *rows, size_t count)
{
    struct auc_sum sum = {0};
    for (size_t start = 0, end = 0; start < count; start = end) {
        double positives = 0;
        double negatives = 0;
        do {
            double label = rows[end].label;
            positives += rows[end].weight * label;
            negatives += rows[end].weight * (1 - label);
        } while (++end < count && rows[end].logit == rows[start].logit);
        auc_sum_add(&sum, positives, negatives);
    }
    return sum;
}

/* The mean of the groups' AUCs, by the weight of their rows, over those that have both labels. */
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
        struct auc_sum pairs = sum_pairs(rows + start, end - start);
        double auc = auc_sum_value(&pairs);
        if (!isnan(auc)) {
            sum += auc * (pairs.positives + pairs.negatives);
            weight += pairs.positives + pairs.negatives;
        }
    }
    return weight > 0 ? sum / weight : NAN;
}

static double entropy(double rate)
{
    return rate <= 0 || rate >= 1 ? 0 : -rate * log(rate) - (1 - rate) * log1p(-rate);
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
    struct skew_report skew = {0};
    enum status status = scorer_run(scorer, dataset, add_batch, &tally, &skew, err);
    if (status != STATUS_OK) {
        skew_report_fini(&skew);
    } else {
        evaluation_fini(evaluation);
        *evaluation = (struct evaluation){.is_set = true, .rows = tally.rows, .skew = skew};
        if (tally.is_binary) {
            set(evaluation, MEASURE_AUC, metrics_auc(&tally.metrics));
            set(evaluation, MEASURE_LOGLOSS, metrics_logloss(&tally.metrics));
            set(evaluation, MEASURE_CONSTANT_LOGLOSS, tally.weight > 0 ? entropy(tally.mean) : NAN);
        } else {
            set(evaluation, MEASURE_RMSE,
                tally.weight > 0 ? sqrt(tally.squared_errors / tally.weight) : NAN);
            set(evaluation, MEASURE_CONSTANT_RMSE,
                tally.weight > 0 ? sqrt(tally.squared_deviations / tally.weight) : NAN);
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

void evaluation_warn_if_constant_wins(const struct evaluation *evaluation, const struct job *job)
{
    bool is_binary = evaluation->has[MEASURE_LOGLOSS];
    enum measure measure = is_binary ? MEASURE_LOGLOSS : MEASURE_RMSE;
    double loss = evaluation->values[measure];
    double constant =
        evaluation->values[is_binary ? MEASURE_CONSTANT_LOGLOSS : MEASURE_CONSTANT_RMSE];
    /* Where all labels are alike, a constant is perfect, and that says nothing of the model. */
    if (constant > 0 && loss > constant * (1 + LOSS_TIE)) {
        log_warning("a constant score does better than this model on these rows: its %s is %.5g, "
                    "and the model's %.5g. Check that they are like the training rows%s",
                    measure_title(measure), constant, loss,
                    job->train.epochs > 1 && job->train.early_stopping == 0
                        ? ", and try fewer train.epochs or train.early_stopping"
                        : "");
    }
}

void evaluation_copy(struct evaluation *target, const struct evaluation *source)
{
    evaluation_fini(target);
    *target = *source;
    target->skew = (struct skew_report){.subjects = source->skew.subjects};
    if (source->skew.shares.size > 0) {
        buffer_append(&target->skew.shares, source->skew.shares.data, source->skew.shares.size);
    }
    buffer_printf(&target->skew.warnings, "%s", buffer_text(&source->skew.warnings));
}

void evaluation_fini(struct evaluation *evaluation)
{
    skew_report_fini(&evaluation->skew);
}
