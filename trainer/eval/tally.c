#include "trainer/eval/tally.h"

#include "common/base/hash.h"
#include "trainer/data/parse/batch_storage.h"
#include "trainer/eval/measures.h"

#include <math.h>
#include <stdlib.h>

struct __attribute__((packed, aligned(4))) grouped_row {
    uint64_t group;
    float logit, label, weight;
};

static const struct {
    float rank;
    enum measure recall, ndcg;
} cutoffs[] = {{10, MEASURE_RECALL_AT_10, MEASURE_NDCG_AT_10},
               {50, MEASURE_RECALL_AT_50, MEASURE_NDCG_AT_50}};

struct head_tally {
    struct metrics metrics;
    struct buffer grouped; /* struct grouped_row each */
    uint64_t rows;
    double weight;
    double scores, labels, squared_errors; /* Weighted sums. */
    /* Of the labels, by West's update: a plain sum of squares would lose a small spread. */
    double mean, squared_deviations;
    double hits[COUNT_OF(cutoffs)], gains[COUNT_OF(cutoffs)]; /* Weighted sums, in retrieval. */
};

enum status tally_init(struct tally *tally, const struct features *features, bool has_groups,
                       struct error *err)
{
    size_t count = MAX_OF(features->label_count, 1);
    *tally = (struct tally){.features = features,
                            .has_groups = has_groups,
                            .head_count = count,
                            .heads = memory_aligned(count, sizeof *tally->heads)};
    return tally->heads == NULL ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

void tally_fini(struct tally *tally)
{
    for (size_t i = 0; tally->heads != NULL && i < tally->head_count; i++) {
        metrics_fini(&tally->heads[i].metrics);
        buffer_fini(&tally->heads[i].grouped);
    }
    free(tally->heads);
    tally->heads = NULL;
}

static void add_sums(struct head_tally *head, double score, double label, float weight)
{
    head->weight += weight;
    head->scores += weight * score;
    head->labels += weight * label;
    head->squared_errors += weight * (score - label) * (score - label);
    double deviation = label - head->mean;
    head->mean += deviation * (weight / head->weight);
    head->squared_deviations += weight * deviation * (label - head->mean);
}

/* False if out of memory. */
static bool add_label(struct tally *tally, size_t index, const struct batch *batch,
                      const struct program_output *output, size_t row)
{
    struct head_tally *head = &tally->heads[index];
    size_t at = row * tally->head_count + index;
    float label = batch->labels[at];
    float weight = batch->weights == NULL ? 1 : batch->weights[row];
    if (isnan(label)) {
        return true;
    }
    head->rows++;
    if (weight == 0) {
        return true;
    }
    add_sums(head, output->scores[at], label, weight);
    if (tally->features->labels[index].regression) {
        return true;
    }
    if (tally->has_groups) {
        struct bytes group = batch_kept_text(batch, row, 0);
        struct grouped_row grouped = {hash_bytes(group.data, group.size, 0), output->logits[at],
                                      label, weight};
        buffer_append(&head->grouped, &grouped, sizeof grouped);
    }
    return metrics_add(&head->metrics, &output->logits[at], &label, &weight, 1) &&
           !head->grouped.failed;
}

static void add_rank(struct head_tally *head, float rank, float weight)
{
    head->rows++;
    head->weight += weight;
    for (size_t i = 0; i < COUNT_OF(cutoffs); i++) {
        if (rank <= cutoffs[i].rank) {
            head->hits[i] += weight;
            head->gains[i] += weight / log2(1.0 + rank);
        }
    }
}

enum status tally_add(struct tally *tally, const struct batch *batch,
                      const struct program_output *output, size_t first, size_t end,
                      struct error *err)
{
    for (size_t row = first; row < end; row++) {
        if (tally->features->item_field != NULL) {
            add_rank(tally->heads, output->scores[row],
                     batch->weights == NULL ? 1 : batch->weights[row]);
        }
        for (size_t i = 0; i < tally->features->label_count; i++) {
            if (!add_label(tally, i, batch, output, row)) {
                return FAIL_NO_MEMORY(err);
            }
        }
    }
    tally->rows += end - first;
    return STATUS_OK;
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

static void set(struct head_measures *measures, enum measure measure, double value)
{
    measures->has[measure] = true;
    measures->values[measure] = value;
}

static void finish_label(struct tally *tally, size_t index, struct head_measures *out)
{
    struct head_tally *head = &tally->heads[index];
    const struct feature_label *label = &tally->features->labels[index];
    bool has_weight = head->weight > 0;
    *out = (struct head_measures){.label = tally->head_count > 1 ? label->name : NULL,
                                  .rows = head->rows};
    set(out, MEASURE_CALIBRATION, head->labels != 0 ? head->scores / head->labels : NAN);
    if (label->regression) {
        set(out, MEASURE_RMSE, has_weight ? sqrt(head->squared_errors / head->weight) : NAN);
        set(out, MEASURE_CONSTANT_RMSE,
            has_weight ? sqrt(head->squared_deviations / head->weight) : NAN);
        return;
    }
    set(out, MEASURE_AUC, metrics_auc(&head->metrics));
    set(out, MEASURE_LOGLOSS, metrics_logloss(&head->metrics));
    set(out, MEASURE_CONSTANT_LOGLOSS, has_weight ? entropy(head->mean) : NAN);
    if (tally->has_groups) {
        set(out, MEASURE_GROUP_AUC, group_auc(&head->grouped));
    }
}

static void finish_ranks(const struct head_tally *head, struct head_measures *out)
{
    *out = (struct head_measures){.rows = head->rows};
    for (size_t i = 0; i < COUNT_OF(cutoffs); i++) {
        set(out, cutoffs[i].recall, head->weight > 0 ? head->hits[i] / head->weight : NAN);
        set(out, cutoffs[i].ndcg, head->weight > 0 ? head->gains[i] / head->weight : NAN);
    }
}

void tally_finish(struct tally *tally, struct head_measures *heads)
{
    if (tally->features->item_field != NULL) {
        finish_ranks(tally->heads, heads);
    }
    for (size_t i = 0; i < tally->features->label_count; i++) {
        finish_label(tally, i, &heads[i]);
    }
}
