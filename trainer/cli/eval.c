#include "trainer/cli/subcommands.h"
#include "trainer/model/saved_model.h"
#include "trainer/report/results.h"
#include "trainer/report/skew_text.h"

struct findings {
    struct summary summary;
    struct breakdown breakdown;
    struct importance importance;
};

static enum status measure(const struct invocation *invocation, const struct saved_model *model,
                           const struct dataset *dataset, struct findings *findings,
                           struct error *err)
{
    struct summary *summary = &findings->summary;
    struct breakdown *breakdown = invocation->by == NULL ? NULL : &findings->breakdown;
    struct importance *importance = invocation->importance ? &findings->importance : NULL;
    if (breakdown != NULL) {
        TRY(breakdown_init(breakdown, model->scorer.setup, invocation->by, err));
    }
    TRY(evaluation_run_by(&model->scorer, dataset, breakdown, &summary->evaluation, err));
    summary->steps = summary->evaluation.step = model->step;
    summary->table_rows = model->table_rows;
    report_unseen(&summary->evaluation.skew);
    report_skew_warnings(&summary->evaluation.skew);
    evaluation_warn_if_constant_wins(&summary->evaluation, &invocation->job);
    if (importance != NULL) {
        TRY(importance_measure(importance, &model->scorer, dataset, err));
    }
    report_evaluation(invocation->json, summary, breakdown, importance);
    return STATUS_OK;
}

static enum status evaluate(const struct invocation *invocation, const struct setup *setup,
                            const struct dataset *dataset, struct error *err)
{
    if (invocation->importance && dataset_reads_stdin(dataset)) {
        return FAIL(err, STATUS_INVALID,
                    "--importance reads the rows twice, and standard input can be read only once; "
                    "save them to a file");
    }
    struct saved_model model;
    struct findings findings = {0};
    enum status status = open_chosen_model(invocation, setup, &model, err);
    if (status == STATUS_OK) {
        status = measure(invocation, &model, dataset, &findings, err);
    }
    importance_fini(&findings.importance);
    breakdown_fini(&findings.breakdown);
    evaluation_fini(&findings.summary.evaluation);
    saved_model_close(&model);
    return status;
}

enum status command_eval(struct invocation *invocation, struct error *err)
{
    const struct job *job = &invocation->job;
    if (invocation->input == NULL && job->data.eval.count == 0 && job->data.eval_fraction == 0) {
        return FAIL(err, STATUS_INVALID, "%s has no data.eval; name a file with --input",
                    job->path);
    }
    if (invocation->importance && job->data.labels.count == 0) {
        return FAIL(err, STATUS_INVALID, "--importance needs a model with labels");
    }
    const char *columns[] = {job->train.eval_group, invocation->by};
    struct conf_strings kept = {columns + (columns[0] == NULL),
                                (size_t)(columns[0] != NULL) + (columns[1] != NULL)};
    struct conf_strings input = {&invocation->input, 1};
    struct dataset_options options = {
        .paths = &input, .origin = "--input", .with_labels = true, .kept = kept};
    struct setup setup;
    struct dataset *dataset = NULL;
    enum status status = setup_init(&setup, job, err);
    if (status == STATUS_OK) {
        status = invocation->input == NULL ? dataset_open_eval_keeping(job, kept, &dataset, err)
                                           : dataset_open(job, &options, &dataset, err);
    }
    if (status == STATUS_OK) {
        status = evaluate(invocation, &setup, dataset, err);
        dataset_close(dataset);
    }
    setup_fini(&setup);
    return status;
}
