/* `trainer check`: does all that training would before its first step, reads all the data, and
 * changes nothing. */
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/client/session_catalog.h"
#include "trainer/cli/subcommands.h"
#include "trainer/data/infer/census.h"
#include "trainer/data/infer/data_warnings.h"
#include "trainer/data/infer/preview.h"
#include "trainer/eval/retrieval.h"
#include "trainer/exchange/pretrained_rows.h"
#include "trainer/graph/compiled_program.h"
#include "trainer/graph/graph_text.h"
#include "trainer/model/setup.h"
#include "trainer/report/census_text.h"
#include "trainer/report/preview_text.h"
#include "trainer/report/skew_text.h"

#include <stdio.h>

enum {
    ROWS_SHOWN = 3
};

struct check {
    const struct invocation *invocation;
    struct setup setup;
    struct dataset *train, *eval;
    struct census train_census, eval_census;
    struct skew skew; /* Of the eval rows against the training rows. */
    struct skew_report skew_report;
};

static enum status show_row(void *context, const struct preview_row *row, struct error *err)
{
    const struct check *check = context;
    return report_preview_row(check->invocation->json, row, check->setup.features, err);
}

static void show_census(const struct check *check, const char *name, const struct census *census)
{
    report_census(check->invocation->json, name, census, check->setup.features);
}

static enum status look_up(const void *census, size_t field, const uint64_t *ids, size_t count,
                           uint8_t *states, struct error *err)
{
    (void)err;
    for (size_t i = 0; i < count; i++) {
        states[i] = (uint8_t)census_find(census, field, ids[i]);
    }
    return STATUS_OK;
}

static enum status check_rows(struct check *check, struct error *err)
{
    const struct features *features = check->setup.features;
    const _Atomic bool *stop = check->invocation->stop;
    TRY(census_take(&check->train_census, check->train, features, NULL, NULL, stop, err));
    show_census(check, "train", &check->train_census);
    if (check->eval == NULL) {
        return STATUS_OK;
    }
    if (features->item_field != NULL) {
        TRY(retrieval_list_candidates(&check->setup, check->eval, stop, err));
    }
    TRY(skew_init(&check->skew, check->setup.job, features, check->eval, err));
    TRY(census_take(&check->eval_census, check->eval, features, &check->train_census,
                    &check->skew.unseen, stop, err));
    show_census(check, "eval", &check->eval_census);
    TRY(skew_explain(&check->skew, look_up, &check->train_census, &check->skew_report, err));
    report_unseen(&check->skew_report);
    report_skew_warnings(&check->skew_report);
    return STATUS_OK;
}

static enum status check_devices(const struct check *check, struct error *err)
{
    const struct job *job = check->setup.job;
    struct program_options options = {.places = job->train.device == DEVICE_CPU
                                                    ? setup_threads(&check->setup, cpu_count())
                                                    : job->train.devices.count,
                                      .batch_size = job->train.batch_size,
                                      .seed = job->seed};
    struct compiled_program *program;
    TRY(program_compile(job, check->setup.model, &options, &program, err));
    program_destroy(program);
    log_info("the model compiles for %zu %s", options.places,
             job->train.device == DEVICE_CPU ? "CPU threads" : "GPUs");
    return STATUS_OK;
}

/* Joins no job, so a run that is under way on the servers is not disturbed. */
static enum status check_store(const struct check *check, struct error *err)
{
    const struct job *job = check->setup.job;
    struct store store;
    struct buffer steps = {0};
    enum status status = store_open(&store, job, &check->setup.parameters, err);
    store.session.stop = check->invocation->stop;
    if (status == STATUS_OK && store.is_remote) {
        status = session_call(&store.session, &(struct message){.type = MESSAGE_STATUS}, err);
        if (status == STATUS_OK) {
            size_t count = store.session.call->reply_count;
            log_info("%s%zu servers answer", count == job->cluster.pservers.count ? "all " : "",
                     count);
            status = store_check_replicas(job, err);
        }
    }
    const char *dir = store_path(&store, &job->checkpoint.dir);
    if (status == STATUS_OK && dir != NULL) {
        status = session_list(&store.session, dir, &steps, err);
        if (status == STATUS_OK) {
            log_info("checkpoints in %s: %zu", dir, steps.size / sizeof(uint64_t));
        }
    }
    buffer_fini(&steps);
    store_close(&store);
    return status;
}

static enum status print_graph(const struct check *check, struct error *err)
{
    struct buffer dot = {0};
    report_graph(check->setup.model, &dot);
    enum status status = dot.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
    if (status == STATUS_OK && check->invocation->json) {
        json_print(
            JSON_MEMBERS({"event", json_text("done")}, {"graph", json_text(buffer_text(&dot))}));
    } else if (status == STATUS_OK) {
        fputs(buffer_text(&dot), stdout);
    }
    buffer_fini(&dot);
    return status;
}

/* The quick checks come first: the data may take long to read. */
static enum status check_all(struct check *check, struct error *err)
{
    const struct job *job = &check->invocation->job;
    bool json = check->invocation->json;
    TRY(setup_init(&check->setup, job, err));
    if (check->invocation->graph) {
        return print_graph(check, err);
    }
    TRY(dataset_open_train(job, &check->train, err));
    TRY(data_warnings_log(check->train, check->setup.features, err));
    TRY(dataset_open_eval(job, &check->eval, err));
    TRY(preview_visit(check->train, check->setup.features, ROWS_SHOWN, show_row, check, err));
    fflush(stdout);
    TRY(check_devices(check, err));
    TRY(check_store(check, err));
    TRY(pretraining_seed(&check->setup, NULL, check->invocation->stop, err));
    TRY(check_rows(check, err));
    if (json) {
        json_print(JSON_MEMBERS({"event", json_text("done")},
                                {"unseen", report_unseen_json(&check->skew_report)}));
    } else {
        printf("\njob %s is ready to train\n", job->name);
    }
    return STATUS_OK;
}

enum status command_check(struct invocation *invocation, struct error *err)
{
    struct check check = {.invocation = invocation};
    enum status status = check_all(&check, err);
    skew_report_fini(&check.skew_report);
    skew_fini(&check.skew);
    census_fini(&check.eval_census);
    census_fini(&check.train_census);
    dataset_close(check.eval);
    dataset_close(check.train);
    setup_fini(&check.setup);
    return status;
}
