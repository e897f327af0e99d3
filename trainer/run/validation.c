#include "trainer/run/validation.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/client/session_save.h"
#include "trainer/model/saved_model.h"
#include "trainer/report/skew_text.h"
#include "trainer/run/save.h"

#include <math.h>
#include <stdio.h>

/* A job may evaluate for months, so it says nothing twice in a row. */
static void show_new_skew(struct trainer *trainer)
{
    const struct skew_report *skew = &trainer->summary->evaluation.skew;
    uint64_t shares = hash_bytes(skew->shares.data, skew->shares.size, 0);
    if (shares != trainer->shown_shares) {
        report_unseen(skew);
    }
    if (skew->subjects != trainer->shown_subjects) {
        report_skew_warnings(skew);
    }
    trainer->shown_shares = shares;
    trainer->shown_subjects = skew->subjects;
}

static enum status evaluate(struct trainer *trainer, uint64_t step, struct evaluation *evaluation,
                            struct error *err)
{
    const struct job *job = trainer->job;
    activity_set_phase(ACTIVITY_EVALUATING);
    /* Workers may be in the middle of a batch, so this has places of its own. */
    if (trainer->eval_program == NULL) {
        struct program_options options = {
            .places = trainer->threads, .batch_size = job->train.batch_size, .seed = job->seed};
        TRY(program_compile(job, trainer->setup.model, &options, &trainer->eval_program, err));
    }
    struct scorer scorer = {.setup = &trainer->setup,
                            .store = &trainer->store,
                            .program = trainer->eval_program,
                            .threads = trainer->threads,
                            .stop = trainer->options->stop};
    TRY(evaluation_run(&scorer, trainer->eval, evaluation, err));
    evaluation->step = step;
    peaks_add(&trainer->peaks, evaluation);
    return STATUS_OK;
}

static void log_head(struct tensorboard *log, const struct head_measures *head, uint64_t step)
{
    for (enum measure each = 0; each < MEASURE_COUNT; each++) {
        char tag[256];
        snprintf(tag, sizeof tag, "eval/%.200s%s%s", head->label == NULL ? "" : head->label,
                 head->label == NULL ? "" : "/", measure_name(each));
        tensorboard_add(log, tag, step, head->has[each] ? head->values[each] : NAN);
    }
}

static enum status measure(struct trainer *trainer, uint64_t step, struct error *err)
{
    const struct job *job = trainer->job;
    struct evaluation *evaluation = &trainer->summary->evaluation;
    TRY(evaluate(trainer, step, evaluation, err));
    report_evaluation_event(trainer->options->json, evaluation);
    /* Early in the first epoch, most values are unseen because they are still to come. */
    if (job->train.eval_steps == 0 || job->data.watch) {
        show_new_skew(trainer);
    }
    for (size_t i = 0; i < evaluation->head_count; i++) {
        log_head(&trainer->log, &evaluation->heads[i], step);
    }
    return STATUS_OK;
}

static enum status keep_as_best(struct trainer *trainer, double score, struct error *err)
{
    struct validation_state *validation = &trainer->store.session.validation;
    struct validation_state before = *validation;
    validation->best_step = trainer->dir == NULL ? validation->evaluated_step : BEST_IS_NEXT_SAVE;
    validation->best_score = score;
    validation->evaluations_since = 0;
    enum status status =
        trainer->dir == NULL ? STATUS_OK : save_now(trainer, REASON_ON_THE_WAY, err);
    if (status != STATUS_OK) {
        *validation = before;
        return status;
    }
    evaluation_copy(&trainer->best, &trainer->summary->evaluation);
    trainer->best.step = validation->best_step;
    return STATUS_OK;
}

/* A job that runs for months must see today's eval files, and outlive their being replaced. */
static bool reopen_eval(struct trainer *trainer)
{
    struct dataset *eval;
    struct error cause;
    if (dataset_open_eval(trainer->job, &eval, &cause) != STATUS_OK) {
        log_warning("%s; skipping this evaluation", cause.message);
        return false;
    }
    dataset_close(trainer->eval);
    trainer->eval = eval;
    return true;
}

/* The run ends here, and what it has trained must not end with it. */
static void save_before_ending(struct trainer *trainer)
{
    struct error cause;
    if (trainer->dir != NULL && save_now(trainer, REASON_ON_THE_WAY, &cause) != STATUS_OK) {
        log_warning("%s", cause.message);
    }
}

enum status validation_note_peaks(struct trainer *trainer, uint64_t epochs, struct error *err)
{
    /* Several trainers meet after every epoch, and evaluate where one alone would pause. */
    if ((epochs & (epochs - 1)) != 0 || dataset_reads_stdin(trainer->eval)) {
        return STATUS_OK;
    }
    struct evaluation evaluation = {0};
    enum status status = evaluate(trainer, trainer->summary->steps, &evaluation, err);
    if (status == STATUS_OK) {
        report_evaluation_event(false, &evaluation);
    } else if (status == STATUS_CANCELLED) {
        save_before_ending(trainer);
    }
    evaluation_fini(&evaluation);
    /* Bad eval rows are for the last evaluation to report, once the model is saved. */
    return status == STATUS_INVALID ? STATUS_OK : status;
}

enum status validation_run(struct trainer *trainer, uint64_t step, struct error *err)
{
    const struct job *job = trainer->job;
    struct validation_state *validation = &trainer->store.session.validation;
    if (validation->evaluated_step == step && step > 0) {
        return STATUS_OK;
    }
    enum status status =
        job->data.watch && !reopen_eval(trainer) ? STATUS_OK : measure(trainer, step, err);
    if (status == STATUS_CANCELLED || status == STATUS_INVALID) {
        save_before_ending(trainer);
    }
    TRY(status);
    validation->evaluated_step = step;
    if (job->train.early_stopping == 0) {
        return STATUS_OK;
    }
    double score = evaluation_merit(&trainer->summary->evaluation, job);
    const char *name = evaluation_merit_name(&trainer->summary->evaluation, job);
    if (isnan(score)) {
        log_warning("%s is undefined on this eval data, so it cannot stop the job early", name);
        return STATUS_OK;
    }
    if (validation->best_step == 0 || score > validation->best_score) {
        return save_tolerate(keep_as_best(trainer, score, err), err);
    }
    trainer->stops_early = ++validation->evaluations_since >= job->train.early_stopping;
    if (trainer->stops_early) {
        log_info("stopping early: the best %s is still that of step %" PRIu64, name,
                 validation->best_step);
    }
    return STATUS_OK;
}

static enum status measure_saved(struct trainer *trainer, struct error *err)
{
    struct saved_model model;
    struct evaluation *evaluation = &trainer->summary->evaluation;
    enum status status =
        saved_model_open(&model, &trainer->setup, (struct checkpoint_selector){CHOOSE_DEFAULT, 0},
                         trainer->options->stop, err);
    if (status == STATUS_OK) {
        status = evaluation_run(&model.scorer, trainer->eval, evaluation, err);
        evaluation->step = model.step;
    }
    saved_model_close(&model);
    return status;
}

static enum status measure_chosen(struct trainer *trainer, struct error *err)
{
    const struct validation_state *validation = &trainer->store.session.validation;
    struct summary *summary = trainer->summary;
    if (validation->best_step == 0) {
        bool is_known = summary->evaluation.is_set && summary->evaluation.step == summary->steps;
        return is_known ? STATUS_OK : measure(trainer, summary->steps, err);
    }
    if (trainer->best.is_set && trainer->best.step == validation->best_step) {
        evaluation_copy(&summary->evaluation, &trainer->best);
        return STATUS_OK;
    }
    return measure_saved(trainer, err);
}

static void judge_chosen(struct trainer *trainer)
{
    const struct job *job = trainer->job;
    show_new_skew(trainer);
    evaluation_warn_if_constant_wins(&trainer->summary->evaluation, job);
    if (job->train.epochs > 1 && job->train.early_stopping == 0) {
        peaks_warn_of_decline(&trainer->peaks, &trainer->summary->evaluation);
    }
}

enum status validation_sum_up(struct trainer *trainer, struct error *err)
{
    TRY(measure_chosen(trainer, err));
    judge_chosen(trainer);
    return STATUS_OK;
}

enum status validation_run_saved(struct trainer *trainer, struct error *err)
{
    TRY(measure_saved(trainer, err));
    judge_chosen(trainer);
    return STATUS_OK;
}
