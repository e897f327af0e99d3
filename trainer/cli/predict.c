#include "common/base/atomic_file.h"
#include "common/base/json.h"
#include "trainer/cli/kept_columns.h"
#include "trainer/cli/subcommands.h"
#include "trainer/model/saved_model.h"
#include "trainer/report/skew_text.h"

#include <math.h>
#include <stdio.h>

struct prediction {
    const struct invocation *invocation;
    struct atomic_file output;
    struct parquet_writer *parquet; /* NULL unless the output is that. */
    const struct features *features;
    size_t heads;
    struct arena arena;
    struct buffer text;
    uint64_t rows;
};

static float score_of(const struct prediction *prediction, const struct batch *batch,
                      const struct program_output *output, size_t row, size_t head)
{
    return batch_row_is_skipped(batch, row) ? NAN : output->scores[row * prediction->heads + head];
}

static void print_event(const struct prediction *prediction, const struct batch *batch,
                        const struct program_output *output, size_t row)
{
    json_t *event = JSON_MEMBERS({"event", json_text("score")});
    size_t count = prediction->invocation->keep.count;
    if (count > 0) {
        json_t *kept = count == 1 ? json_bytes(batch_kept_text(batch, row, 0)) : json_array();
        for (size_t i = 0; count > 1 && i < count; i++) {
            json_push(&kept, json_bytes(batch_kept_text(batch, row, i)));
        }
        json_put(&event, "keep", kept);
    }
    if (prediction->heads == 1) {
        json_put(&event, "score", json_number(score_of(prediction, batch, output, row, 0)));
    } else {
        json_t *scores = json_object();
        for (size_t i = 0; i < prediction->heads; i++) {
            json_put(&scores, prediction->features->labels[i].name,
                     json_number(score_of(prediction, batch, output, row, i)));
        }
        json_put(&event, "scores", scores);
    }
    json_print(event);
}

static enum status write_parquet(struct prediction *prediction, const struct batch *batch,
                                 const struct program_output *output, struct error *err)
{
    size_t kept = prediction->invocation->keep.count;
    for (size_t row = 0; row < batch->rows; row++) {
        kept_write_parquet(prediction->parquet, batch, row, kept);
        for (size_t i = 0; i < prediction->heads; i++) {
            parquet_writer_float(prediction->parquet, kept + i,
                                 score_of(prediction, batch, output, row, i));
        }
        TRY(parquet_writer_end_row(prediction->parquet, err));
    }
    return STATUS_OK;
}

static enum status write_scores(void *context, const struct batch *batch,
                                const struct program_output *output, struct error *err)
{
    struct prediction *prediction = context;
    const struct invocation *invocation = prediction->invocation;
    prediction->rows += batch->rows;
    if (prediction->parquet != NULL) {
        return write_parquet(prediction, batch, output, err);
    }
    if (invocation->json && invocation->output == NULL) {
        for (size_t row = 0; row < batch->rows; row++) {
            print_event(prediction, batch, output, row);
        }
        return ferror(stdout) ? FAIL_ERRNO(err, STATUS_IO, "cannot write standard output")
                              : STATUS_OK;
    }
    buffer_clear(&prediction->text);
    for (size_t row = 0; row < batch->rows; row++) {
        kept_append_text(&prediction->text, batch, row, invocation->keep.count);
        for (size_t i = 0; i < prediction->heads; i++) {
            /* Nine digits bring any float back exactly. */
            char score[32];
            int size = snprintf(score, sizeof score, "%.9g%c",
                                (double)score_of(prediction, batch, output, row, i),
                                i + 1 < prediction->heads ? '\t' : '\n');
            buffer_append(&prediction->text, score, (size_t)size);
        }
    }
    return prediction->text.failed
               ? FAIL_NO_MEMORY(err)
               : atomic_file_append(&prediction->output, buffer_bytes(&prediction->text), err);
}

/* A label's own name stays free for --keep. NULL if out of memory. */
static const char *name_score(struct prediction *prediction, size_t head)
{
    return prediction->heads == 1 ? "score"
                                  : arena_printf(&prediction->arena, "score_%s",
                                                 prediction->features->labels[head].name);
}

static enum status open_parquet_if_named(struct prediction *prediction,
                                         const struct dataset *dataset, struct error *err)
{
    const char *path = prediction->invocation->output;
    if (!output_has_extension(path, ".parquet")) {
        return STATUS_OK;
    }
    const struct conf_strings *kept = &prediction->invocation->keep;
    size_t count = kept->count + prediction->heads;
    struct parquet_column *columns = arena_alloc(&prediction->arena, count * sizeof *columns);
    if (columns == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = kept->count; i < count; i++) {
        columns[i] = (struct parquet_column){.name = name_score(prediction, i - kept->count)};
        if (columns[i].name == NULL) {
            return FAIL_NO_MEMORY(err);
        }
    }
    TRY(kept_describe(kept, dataset, path, columns, count, err));
    struct parquet_writer *writer;
    enum status status =
        parquet_writer_open(path, prediction->output.fd, columns, count, &writer, err);
    prediction->parquet = writer;
    return status;
}

static enum status predict(const struct invocation *invocation, const struct setup *setup,
                           const struct dataset *dataset, struct error *err)
{
    struct prediction prediction = {.invocation = invocation,
                                    .features = setup->features,
                                    .heads = MAX_OF(setup->features->label_count, 1)};
    TRY(atomic_file_open_output(&prediction.output, invocation->output, err));
    struct saved_model model;
    struct skew_report skew = {0};
    enum status status = open_chosen_model(invocation, setup, &model, err);
    if (status == STATUS_OK) {
        status = open_parquet_if_named(&prediction, dataset, err);
    }
    if (status == STATUS_OK) {
        status = scorer_run(&model.scorer, dataset, write_scores, &prediction, &skew, err);
    }
    status = parquet_writer_close(prediction.parquet, status, err);
    arena_fini(&prediction.arena);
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
        .paths = &input, .origin = "--input", .kept = invocation->keep};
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
