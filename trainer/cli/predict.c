#include "common/base/atomic_file.h"
#include "common/base/json.h"
#include "trainer/cli/subcommands.h"
#include "trainer/model/saved_model.h"
#include "trainer/report/skew.h"

#include <math.h>
#include <stdio.h>

struct prediction {
    const struct invocation *invocation;
    struct atomic_file output;
    struct buffer text;
    uint64_t rows;
};

/* A row stays on one line, and its score in the second column. */
static void append_escaped(struct buffer *text, struct bytes cell)
{
    static const char plain[] = "\t\n\r\\";
    static const char escaped[] = "tnr\\";
    for (const char *at = cell.data; at < (const char *)cell.data + cell.size; at++) {
        const char *special = memchr(plain, *at, sizeof plain - 1);
        if (special != NULL) {
            buffer_append(text, (char[]){'\\', escaped[special - plain]}, 2);
        } else {
            buffer_append(text, at, 1);
        }
    }
}

static float score_of(const struct batch *batch, const struct program_output *output, size_t row)
{
    return batch_row_is_skipped(batch, row) ? NAN : output->scores[row];
}

static void print_event(const struct prediction *prediction, const struct batch *batch, size_t row,
                        float score)
{
    json_t *event = JSON_MEMBERS({"event", json_text("score")});
    if (prediction->invocation->keep != NULL) {
        json_put(&event, "keep", json_bytes(batch_kept_text(batch, row)));
    }
    json_put(&event, "score", json_number(score));
    json_print(event);
}

static enum status write_scores(void *context, const struct batch *batch,
                                const struct program_output *output, struct error *err)
{
    struct prediction *prediction = context;
    const struct invocation *invocation = prediction->invocation;
    prediction->rows += batch->rows;
    if (invocation->json && invocation->output == NULL) {
        for (size_t row = 0; row < batch->rows; row++) {
            print_event(prediction, batch, row, score_of(batch, output, row));
        }
        return ferror(stdout) ? FAIL_ERRNO(err, STATUS_IO, "cannot write standard output")
                              : STATUS_OK;
    }
    buffer_clear(&prediction->text);
    for (size_t row = 0; row < batch->rows; row++) {
        if (invocation->keep != NULL) {
            append_escaped(&prediction->text, batch_kept_text(batch, row));
            buffer_append(&prediction->text, "\t", 1);
        }
        /* Nine digits bring any float back exactly. */
        char score[32];
        int size = snprintf(score, sizeof score, "%.9g\n", (double)score_of(batch, output, row));
        buffer_append(&prediction->text, score, (size_t)size);
    }
    return prediction->text.failed
               ? FAIL_NO_MEMORY(err)
               : atomic_file_append(&prediction->output, buffer_bytes(&prediction->text), err);
}

static enum status predict(const struct invocation *invocation, const struct setup *setup,
                           const struct dataset *dataset, struct error *err)
{
    struct prediction prediction = {.invocation = invocation};
    TRY(atomic_file_open_output(&prediction.output, invocation->output, err));
    struct saved_model model;
    struct skew_report skew = {0};
    enum status status = open_chosen_model(invocation, setup, &model, err);
    if (status == STATUS_OK) {
        status = scorer_run(&model.scorer, dataset, write_scores, &prediction, &skew, err);
    }
    status = atomic_file_close(&prediction.output, status, err);
    if (status == STATUS_OK) {
        report_unseen(&skew);
        report_skew_warnings(&skew);
    }
    if (status == STATUS_OK && invocation->json) {
        json_print(JSON_MEMBERS(
            {"event", json_text("done")}, {"checkpoint", json_count(model.step)},
            {"rows", json_count(prediction.rows)}, {"unseen", report_unseen_json(&skew)}));
    }
    skew_report_fini(&skew);
    saved_model_close(&model);
    buffer_fini(&prediction.text);
    return status;
}

enum status command_predict(struct invocation *invocation, struct error *err)
{
    if (invocation->input == NULL) {
        return FAIL(err, STATUS_INVALID, "name the rows to score with --input FILE");
    }
    TRY(check_output(invocation, err));
    struct conf_strings input = {&invocation->input, 1};
    struct dataset_options options = {
        .paths = &input, .origin = "--input", .keep_column = invocation->keep};
    struct setup setup;
    struct dataset *dataset = NULL;
    enum status status = setup_init(&setup, &invocation->job, err);
    if (status == STATUS_OK) {
        status = dataset_open(&invocation->job, &options, &dataset, err);
    }
    if (status == STATUS_OK) {
        status = predict(invocation, &setup, dataset, err);
        dataset_close(dataset);
    }
    setup_fini(&setup);
    return status;
}
