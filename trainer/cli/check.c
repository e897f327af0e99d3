/* `trainer check`: does all that training would before its first step, reads all the data, and
 * changes nothing. */
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/client/session_catalog.h"
#include "trainer/cli/subcommands.h"
#include "trainer/data/infer/census.h"
#include "trainer/data/infer/doubts.h"
#include "trainer/data/infer/preview.h"
#include "trainer/eval/retrieval.h"
#include "trainer/exchange/pretrained_rows.h"
#include "trainer/graph/compiled_program.h"
#include "trainer/graph/graph_text.h"
#include "trainer/model/setup.h"
#include "trainer/report/skew_text.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    ROWS_SHOWN = 3,
    VALUES_SHOWN = 8 /* Of one field, in text. */
};

struct check {
    const struct invocation *invocation;
    struct setup setup;
    struct dataset *train, *eval;
    struct census train_census, eval_census;
    struct skew skew; /* Of the eval rows against the training rows. */
    struct skew_report skew_report;
};

/* By field, and then in the order read. */
static int compare_values(const void *left, const void *right)
{
    const struct preview_value *a = *(const struct preview_value *const *)left;
    const struct preview_value *b = *(const struct preview_value *const *)right;
    if (a->field != b->field) {
        return a->field < b->field ? -1 : 1;
    }
    return (a > b) - (a < b);
}

static void print_field(const struct preview_value *const *values, size_t count, const char *name)
{
    printf(" %s=", name);
    for (size_t i = 0; i < MIN_OF(count, VALUES_SHOWN); i++) {
        const struct preview_value *at = values[i];
        char text[64];
        TEXT_COPY(text, at->text);
        text_make_printable(text);
        printf("%s'%s'", i == 0 ? "" : ",", text);
        if (at->value != 1) {
            printf(":%g", (double)at->value);
        }
    }
    if (count > VALUES_SHOWN) {
        printf(",(%zu more)", count - VALUES_SHOWN);
    }
}

static enum status print_fields(const struct preview_row *row, const struct features *features,
                                struct error *err)
{
    size_t count = row->value_count;
    const struct preview_value **values = calloc(count + 1, sizeof(struct preview_value *));
    if (values == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = 0; i < count; i++) {
        values[i] = &row->values[i];
    }
    qsort((void *)values, count, sizeof(struct preview_value *), compare_values);
    for (size_t first = 0, end = 0; first < count; first = end) {
        size_t field = values[first]->field;
        while (end < count && values[end]->field == field) {
            end++;
        }
        print_field(values + first, end - first, features->fields[field].name);
    }
    free((void *)values);
    return STATUS_OK;
}

static enum status print_row(void *context, const struct preview_row *row, struct error *err)
{
    const struct features *features = ((const struct check *)context)->setup.features;
    printf("%s:%" PRIu64 ":", row->path, row->line);
    for (size_t i = 0; i < features->label_count; i++) {
        printf("%s %s", i == 0 ? "" : ",",
               features->label_count == 1 ? "label" : features->labels[i].name);
        printf(isnan(row->labels[i]) ? " missing" : " %g", (double)row->labels[i]);
    }
    if (row->weight != 1) {
        printf(", weight %g", (double)row->weight);
    }
    printf("%s", features->dense_count > 0 ? "\n  dense: " : "");
    for (size_t i = 0; i < features->dense_count; i++) {
        printf(" %s=%g", features->dense_names[i], (double)row->dense[i]);
    }
    printf("%s", features->field_count > 0 ? "\n  sparse:" : "");
    TRY(print_fields(row, features, err));
    printf("\n");
    return STATUS_OK;
}

static enum status print_row_event(void *context, const struct preview_row *row, struct error *err)
{
    (void)err;
    const struct features *features = ((const struct check *)context)->setup.features;
    json_t *dense = json_object();
    for (size_t i = 0; i < features->dense_count; i++) {
        json_put(&dense, features->dense_names[i], json_number(row->dense[i]));
    }
    json_t *sparse = json_array();
    for (const struct preview_value *at = row->values; at < row->values + row->value_count; at++) {
        json_push(&sparse,
                  JSON_MEMBERS({"field", json_text(features->fields[at->field].name)},
                               {"text", json_text(at->text)}, {"value", json_number(at->value)}));
    }
    json_t *event = JSON_MEMBERS({"event", json_text("row")}, {"line", json_count(row->line)});
    if (features->label_count == 1) {
        json_put(&event, "label", json_number(row->labels[0]));
    } else if (features->label_count > 1) {
        json_t *labels = json_object();
        for (size_t i = 0; i < features->label_count; i++) {
            json_put(&labels, features->labels[i].name, json_number(row->labels[i]));
        }
        json_put(&event, "labels", labels);
    }
    json_merge(&event, JSON_MEMBERS({"weight", json_number(row->weight)}, {"dense", dense},
                                    {"sparse", sparse}));
    json_print(event);
    return STATUS_OK;
}

static void print_census(const char *name, const struct census *census,
                         const struct features *features)
{
    printf("\n%s: %" PRIu64 " rows, %" PRIu64 " skipped", name, census->rows, census->skipped_rows);
    for (size_t i = 0; i < features->label_count; i++) {
        const struct census_label *label = &census->labels[i];
        double mean = label->sum / (double)MAX_OF(label->rows, 1);
        if (features->label_count == 1) {
            printf(", label rate %.4f", mean);
        } else {
            printf("\n  label  %-20s %10" PRIu64 " missing; the mean is %.4f",
                   features->labels[i].name, census->rows - label->rows, mean);
        }
    }
    printf("\n");
    for (size_t i = 0; i < features->field_count; i++) {
        const struct census_field *field = &census->fields[i];
        printf("  sparse %-20s %10" PRIu64 " distinct %10" PRIu64 " empty%s\n",
               features->fields[i].name, census_distinct(field), field->empty_rows,
               field->level > 0 ? " (the first is an estimate)" : "");
    }
    for (size_t i = 0; i < features->dense_count; i++) {
        const struct census_column *column = &census->columns[i];
        printf("  dense  %-20s %10" PRIu64 " empty or 0; the model gets %.4g to %.4g\n",
               features->dense_names[i], column->zero_rows, (double)column->lowest,
               (double)column->highest);
    }
}

static json_t *describe_labels(const struct census *census, const struct features *features)
{
    const struct census_label *counts = census->labels;
    if (features->label_count == 0) {
        return json_object();
    }
    if (features->label_count == 1) {
        return JSON_MEMBERS({"label_rate", json_number(counts->sum / (double)counts->rows)});
    }
    json_t *labels = json_object();
    for (size_t i = 0; i < features->label_count; i++) {
        json_put(&labels, features->labels[i].name,
                 JSON_MEMBERS({"missing", json_count(census->rows - counts[i].rows)},
                              {"mean", json_number(counts[i].sum / (double)counts[i].rows)}));
    }
    return JSON_MEMBERS({"labels", labels});
}

static void print_census_event(const char *name, const struct census *census,
                               const struct features *features)
{
    json_t *sparse = json_object();
    for (size_t i = 0; i < features->field_count; i++) {
        json_put(&sparse, features->fields[i].name,
                 JSON_MEMBERS({"distinct", json_count(census_distinct(&census->fields[i]))},
                              {"exact", json_boolean(census->fields[i].level == 0)},
                              {"empty", json_count(census->fields[i].empty_rows)}));
    }
    json_t *dense = json_object();
    for (size_t i = 0; i < features->dense_count; i++) {
        json_put(&dense, features->dense_names[i],
                 JSON_MEMBERS({"zero", json_count(census->columns[i].zero_rows)},
                              {"lowest", json_number(census->columns[i].lowest)},
                              {"highest", json_number(census->columns[i].highest)}));
    }
    json_t *event = JSON_MEMBERS({"event", json_text("data")}, {"set", json_text(name)},
                                 {"rows", json_count(census->rows)},
                                 {"skipped", json_count(census->skipped_rows)});
    json_merge(&event, describe_labels(census, features));
    json_merge(&event, JSON_MEMBERS({"sparse", sparse}, {"dense", dense}));
    json_print(event);
}

static void warn_of_dead_labels(const char *name, const struct census *census,
                                const struct features *features)
{
    for (size_t i = 0; i < features->label_count; i++) {
        const struct census_label *counts = &census->labels[i];
        const struct feature_label *label = &features->labels[i];
        bool is_constant =
            !label->regression && (counts->sum == 0 || counts->sum == (double)counts->rows);
        if (features->label_count > 1 && (is_constant || counts->rows == 0)) {
            log_warning("%s: the label '%s' is %s in all rows; check data.label and model.tasks",
                        name, label->name, counts->rows == 0 ? "missing" : "the same");
        } else if (is_constant) {
            log_warning("%s: all rows have the same label; check data.label and data.positive",
                        name);
        }
    }
}

static void warn_of_dead_inputs(const char *name, const struct census *census,
                                const struct setup *setup)
{
    warn_of_dead_labels(name, census, setup->features);
    for (size_t i = 0; i < census->field_count; i++) {
        if (census->fields[i].empty_rows == census->rows) {
            log_warning("%s: field '%s' is empty in every row", name,
                        setup->features->fields[i].name);
        }
    }
}

static void show_census(const struct check *check, const char *name, const struct census *census)
{
    (check->invocation->json ? print_census_event : print_census)(name, census,
                                                                  check->setup.features);
    fflush(stdout);
    warn_of_dead_inputs(name, census, &check->setup);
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
    TRY(doubts_warn(check->train, check->setup.features, err));
    TRY(dataset_open_eval(job, &check->eval, err));
    TRY(preview_visit(check->train, check->setup.features, ROWS_SHOWN,
                      json ? print_row_event : print_row, check, err));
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
