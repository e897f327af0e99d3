#include "common/base/json.h"
#include "common/base/log.h"
#include "trainer/cli/subcommands.h"
#include "trainer/cli/vector_output.h"
#include "trainer/data/parse/towers.h"
#include "trainer/model/named_output.h"
#include "trainer/model/saved_model.h"
#include "trainer/report/skew_text.h"

#include <inttypes.h>

struct embedding {
    const struct invocation *invocation;
    enum vector_format format;
    struct setup setup;
    struct named_output layer;
    struct conf_strings kept;
    struct dataset *dataset;
    struct saved_model model;
    struct compiled_program *program;
    struct skew_report skew;
};

static enum status check_flags(const struct invocation *invocation, enum vector_format *format,
                               struct error *err)
{
    if (invocation->layer == NULL) {
        return FAIL(err, STATUS_INVALID, "name the vectors with --layer query|item|LAYER|FIELD");
    }
    if (invocation->input == NULL) {
        return FAIL(err, STATUS_INVALID, "name the rows to embed with --input FILE");
    }
    if (invocation->json && invocation->output == NULL) {
        return FAIL(err, STATUS_INVALID, "with --json, name a file for the vectors with --output");
    }
    TRY(check_output(invocation, err));
    TRY(vector_format_of(invocation->output, format, err));
    if (*format != VECTORS_NPY || invocation->keep.count == 0) {
        return STATUS_OK;
    }
    char ids_path[PATH_MAX];
    if (!vector_ids_path(invocation->output, ids_path)) {
        return FAIL(err, STATUS_INVALID, "--output: the name is too long");
    }
    struct invocation ids = *invocation;
    ids.output = ids_path;
    enum status status = check_output(&ids, err);
    return status == STATUS_OK ? status : FAIL_WRAP(err, status, "the file for --keep");
}

/* With no --keep, an item or a field's value comes with its id, where the file has room for it. */
static struct conf_strings choose_kept(const struct embedding *embedding)
{
    const struct invocation *invocation = embedding->invocation;
    const struct features *features = embedding->setup.features;
    const struct recipe *recipe = recipe_of(features);
    size_t field = features->item_field != NULL && strcmp(invocation->layer, "item") == 0
                       ? recipe->item_id
                       : recipe_find_field(recipe, invocation->layer);
    if (invocation->keep.count > 0 || embedding->format == VECTORS_NPY ||
        !towers_field_has_column(recipe, field)) {
        return invocation->keep;
    }
    return (struct conf_strings){(const char **)&features->fields[field].name, 1};
}

static enum status write_vectors(void *output, const struct batch *batch,
                                 const struct program_output *result, struct error *err)
{
    return vector_output_add(output, batch, result->vectors, err);
}

static enum status run_model(struct embedding *embedding, struct vector_output *output,
                             struct error *err)
{
    const struct setup *setup = &embedding->setup;
    TRY(open_chosen_model(embedding->invocation, setup, &embedding->model, err));
    struct scorer scorer = embedding->model.scorer;
    struct program_options options = {.places = scorer.threads,
                                      .batch_size = setup->job->train.batch_size,
                                      .output = embedding->invocation->layer};
    TRY(program_compile(setup->job, setup->model, &options, &embedding->program, err));
    scorer.program = embedding->program;
    return scorer_run(&scorer, embedding->dataset, write_vectors, output, &embedding->skew, err);
}

static void report(const struct embedding *embedding, const struct vector_output *output)
{
    report_unseen(&embedding->skew);
    report_skew_warnings(&embedding->skew);
    log_info("wrote %" PRIu64 " vectors of %zu floats%s%s", output->rows, output->columns,
             output->has_ids_file ? ", and their ids to " : "",
             output->has_ids_file ? output->ids_file.path : "");
    if (embedding->invocation->json) {
        json_print(JSON_MEMBERS(
            {"event", json_text("done")}, {"checkpoint", json_count(embedding->model.step)},
            {"rows", json_count(output->rows)}, {"dim", json_count(output->columns)},
            {"unseen", report_unseen_json(&embedding->skew)}));
    }
}

static enum status embed(struct embedding *embedding, struct invocation *invocation,
                         struct error *err)
{
    TRY(check_flags(invocation, &embedding->format, err));
    TRY(setup_init(&embedding->setup, &invocation->job, err));
    enum status status =
        named_output_init(&embedding->layer, &embedding->setup, invocation->layer, err);
    if (status != STATUS_OK) {
        return FAIL_WRAP(err, status, "--layer");
    }
    invocation->job.data.unread = embedding->layer.unread;
    embedding->kept = choose_kept(embedding);
    struct conf_strings input = {&invocation->input, 1};
    struct dataset_options options = {
        .paths = &input, .origin = "--input", .kept = embedding->kept};
    TRY(dataset_open(&invocation->job, &options, &embedding->dataset, err));

    struct vector_output output;
    status = vector_output_open(&output, invocation->output, embedding->dataset, &embedding->kept,
                                embedding->layer.columns, err);
    if (status == STATUS_OK) {
        status = run_model(embedding, &output, err);
    }
    TRY(vector_output_close(&output, status, err));
    report(embedding, &output);
    return STATUS_OK;
}

enum status command_embed(struct invocation *invocation, struct error *err)
{
    struct embedding embedding = {.invocation = invocation};
    enum status status = embed(&embedding, invocation, err);
    skew_report_fini(&embedding.skew);
    program_destroy(embedding.program);
    saved_model_close(&embedding.model);
    dataset_close(embedding.dataset);
    invocation->job.data.unread = NULL;
    named_output_fini(&embedding.layer);
    setup_fini(&embedding.setup);
    return status;
}
