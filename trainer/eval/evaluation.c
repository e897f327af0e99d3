#include "trainer/eval/evaluation.h"

#include "common/base/log.h"
#include "trainer/eval/retrieval.h"

#include <math.h>

#define LOSS_TIE 1e-4 /* Losses that differ by a lesser share count as equal. */

struct pass {
    struct tally tally;
    struct breakdown *breakdown;
};

/* Batches come in input order, so the sums do not depend on the count of threads. */
static enum status add_batch(void *context, const struct batch *batch,
                             const struct program_output *output, struct error *err)
{
    struct pass *pass = context;
    TRY(tally_add(&pass->tally, batch, output, 0, batch->rows, err));
    return pass->breakdown == NULL ? STATUS_OK : breakdown_add(pass->breakdown, batch, output, err);
}

enum status evaluation_run_by(const struct scorer *scorer, const struct dataset *dataset,
                              struct breakdown *breakdown, struct evaluation *evaluation,
                              struct error *err)
{
    const struct setup *setup = scorer->setup;
    struct pass pass = {.breakdown = breakdown};
    TRY(tally_init(&pass.tally, setup->features, setup->job->train.eval_group != NULL, err));
    struct skew_report skew = {0};
    enum status status = setup->features->item_field != NULL
                             ? retrieval_rank(scorer, dataset, add_batch, &pass, &skew, err)
                             : scorer_run(scorer, dataset, add_batch, &pass, &skew, err);
    if (status != STATUS_OK) {
        skew_report_fini(&skew);
    } else {
        evaluation_fini(evaluation);
        *evaluation = (struct evaluation){.is_set = true,
                                          .rows = pass.tally.rows,
                                          .head_count = pass.tally.head_count,
                                          .skew = skew};
        tally_finish(&pass.tally, evaluation->heads);
    }
    if (status == STATUS_OK && breakdown != NULL) {
        breakdown_finish(breakdown);
    }
    tally_fini(&pass.tally);
    return status;
}

enum status evaluation_run(const struct scorer *scorer, const struct dataset *dataset,
                           struct evaluation *evaluation, struct error *err)
{
    return evaluation_run_by(scorer, dataset, NULL, evaluation, err);
}

void evaluation_warn_if_constant_wins(const struct evaluation *evaluation, const struct job *job)
{
    for (size_t i = 0; i < evaluation->head_count; i++) {
        const struct head_measures *head = &evaluation->heads[i];
        double loss = head->values[head_loss(head)];
        double constant = head_constant_loss(head);
        /* Where all labels are alike, a constant is perfect, and that says nothing of the model. */
        if (constant > 0 && loss > constant * (1 + LOSS_TIE)) {
            log_warning("%s%sa constant score does better than this model on these rows: its %s is "
                        "%.5g, and the model's %.5g. Check that they are like the training rows%s",
                        head->label == NULL ? "" : head->label, head->label == NULL ? "" : ": ",
                        measure_title(head_loss(head)), constant, loss,
                        job->train.epochs > 1 && job->train.early_stopping == 0
                            ? ", and try fewer train.epochs or train.early_stopping"
                            : "");
        }
    }
}

static enum measure deciding_measure(const struct head_measures *head, const struct job *job)
{
    static const enum measure measures[] = {[EVAL_AUC] = MEASURE_AUC,
                                            [EVAL_LOGLOSS] = MEASURE_LOGLOSS,
                                            [EVAL_GROUP_AUC] = MEASURE_GROUP_AUC,
                                            [EVAL_RECALL_AT_10] = MEASURE_RECALL_AT_10,
                                            [EVAL_NDCG_AT_10] = MEASURE_NDCG_AT_10,
                                            [EVAL_RECALL_AT_50] = MEASURE_RECALL_AT_50,
                                            [EVAL_NDCG_AT_50] = MEASURE_NDCG_AT_50};
    return head->has[MEASURE_RMSE] ? MEASURE_RMSE : measures[job->train.eval_metric];
}

/* Among several labels, a loss counts as a share of a constant's, so that no unit drowns the
 * others. */
double evaluation_merit(const struct evaluation *evaluation, const struct job *job)
{
    double sum = 0;
    double weights = 0;
    for (size_t i = 0; i < evaluation->head_count; i++) {
        const struct head_measures *head = &evaluation->heads[i];
        enum measure measure = deciding_measure(head, job);
        double value = measure_is_loss(measure) ? -head->values[measure] : head->values[measure];
        if (evaluation->head_count == 1) {
            return value;
        }
        value /= measure_is_loss(measure) ? head_constant_loss(head) : 1;
        if (isfinite(value)) {
            double weight = job_label(job, i).weight;
            sum += weight * value;
            weights += weight;
        }
    }
    return weights > 0 ? sum / weights : NAN;
}

const char *evaluation_merit_name(const struct evaluation *evaluation, const struct job *job)
{
    return evaluation->head_count == 1 ? measure_name(deciding_measure(evaluation->heads, job))
                                       : "mean over the labels";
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
