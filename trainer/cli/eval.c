#include "trainer/cli/subcommands.h"
#include "trainer/model/saved_model.h"
#include "trainer/report/results.h"
#include "trainer/report/skew_text.h"

static enum status evaluate(const struct invocation *invocation, const struct setup *setup,
                            const struct dataset *dataset, struct error *err)
{
    struct saved_model model;
    struct summary summary = {0};
    enum status status = open_chosen_model(invocation, setup, &model, err);
    if (status == STATUS_OK) {
        status = evaluation_run(&model.scorer, dataset, &summary.evaluation, err);
    }
    if (status == STATUS_OK) {
        summary.steps = summary.evaluation.step = model.step;
        summary.table_rows = model.table_rows;
        report_unseen(&summary.evaluation.skew);
        report_skew_warnings(&summary.evaluation.skew);
        evaluation_warn_if_constant_wins(&summary.evaluation, setup->job);
        report_evaluation(invocation->json, &summary);
    }
    evaluation_fini(&summary.evaluation);
    saved_model_close(&model);
    return status;
}

enum status command_eval(struct invocation *invocation, struct error *err)
{
    const struct job *job = &invocation->job;
    struct conf_strings input = {&invocation->input, 1};
    struct dataset_options options = {
        .paths = &input, .origin = "--input", .with_labels = true, .kept = dataset_eval_group(job)};
    if (invocation->input == NULL && job->data.eval.count == 0 && job->data.eval_fraction == 0) {
        return FAIL(err, STATUS_INVALID, "%s has no data.eval; name a file with --input",
                    job->path);
    }
    struct setup setup;
    struct dataset *dataset = NULL;
    enum status status = setup_init(&setup, job, err);
    if (status == STATUS_OK) {
        status = invocation->input == NULL ? dataset_open_eval(job, &dataset, err)
                                           : dataset_open(job, &options, &dataset, err);
    }
    if (status == STATUS_OK) {
        status = evaluate(invocation, &setup, dataset, err);
        dataset_close(dataset);
    }
    setup_fini(&setup);
    return status;
}
