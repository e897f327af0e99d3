/* libsherd: scoring raw rows with a checkpoint. Its public calls are declared in sherd.h. */
#include "trainer/model/sherd_model.h"

#include "common/base/file.h"
#include "common/base/thread.h"
#include "common/checkpoint/layout.h"
#include "common/library/sherd_status.h"
#include "trainer/model/text_rows.h"

#include <stdlib.h>

/* What one call works with. */
struct workspace {
    struct workspace *next;
    struct row_scorer scorer;
    struct text_rows text;
};

struct sherd_model {
    char dir[PATH_MAX];
    struct model_reader reader;
    struct table *tables[TABLES_MAX];
    /* A call borrows a workspace, so there are as many as calls have ever run at once. */
    struct monitor monitor;
    struct workspace *idle;
};

/* `path` is a directory of checkpoints, or one step in it. */
static enum status locate(sherd_model *model, const char *path,
                          struct checkpoint_selector *selector, struct error *err)
{
    if (!path_resolve(NULL, path, model->dir)) {
        return FAIL_ERRNO(err, STATUS_INVALID, "cannot use the path '%s'", path);
    }
    char *slash = strrchr(model->dir, '/');
    *selector = (struct checkpoint_selector){CHOOSE_DEFAULT, 0};
    if (is_step_name(slash + 1, &selector->step)) {
        selector->kind = CHOOSE_STEP;
        slash[slash == model->dir] = '\0';
    }
    return STATUS_OK;
}

static enum status load_tables(void *context, struct model_reader *reader, struct error *err)
{
    sherd_model *model = context;
    enum status status = STATUS_OK;
    for (size_t t = 0; status == STATUS_OK && t < reader->setup.features->table_count; t++) {
        status = model_reader_load_table(reader, t, &model->tables[t], err);
    }
    for (size_t t = 0; status != STATUS_OK && t < TABLES_MAX && model->tables[t] != NULL; t++) {
        table_destroy(model->tables[t]);
        model->tables[t] = NULL;
    }
    return status;
}

static enum status load(sherd_model *model, const char *path, struct error *err)
{
    struct checkpoint_selector selector;
    TRY(locate(model, path, &selector, err));
    struct job place = {.checkpoint.dir = {model->dir, model->dir}};
    return model_reader_use(&model->reader, &place, selector, NULL, load_tables, model, err);
}

enum sherd_status sherd_model_open(const char *path, sherd_model **model, struct sherd_error *err)
{
    struct error cause;
    if (path == NULL || model == NULL) {
        return sherd_report(FAIL(&cause, STATUS_INVALID, "path and model must not be NULL"), &cause,
                            err);
    }
    if ((*model = calloc(1, sizeof **model)) == NULL) {
        return sherd_report(FAIL_NO_MEMORY(&cause), &cause, err);
    }
    monitor_init(&(*model)->monitor);
    enum status status = load(*model, path, &cause);
    if (status != STATUS_OK) {
        sherd_model_close(*model);
        *model = NULL;
    }
    return sherd_report(status, &cause, err);
}

static void destroy_workspace(struct workspace *space)
{
    row_scorer_fini(&space->scorer);
    text_rows_fini(&space->text);
    free(space);
}

void sherd_model_close(sherd_model *model)
{
    if (model == NULL) {
        return;
    }
    for (struct workspace *space; (space = model->idle) != NULL;) {
        model->idle = space->next;
        destroy_workspace(space);
    }
    for (size_t t = 0; t < TABLES_MAX && model->tables[t] != NULL; t++) {
        table_destroy(model->tables[t]);
    }
    model_reader_close(&model->reader);
    monitor_fini(&model->monitor);
    free(model);
}

uint64_t sherd_model_step(const sherd_model *model)
{
    return model->reader.manifest.step;
}

size_t sherd_model_label_count(const sherd_model *model)
{
    return model->reader.setup.features->label_count;
}

const char *sherd_model_label_name(const sherd_model *model, size_t index)
{
    const struct features *features = model->reader.setup.features;
    return index < features->label_count ? features->labels[index].name : NULL;
}

size_t sherd_model_field_count(const sherd_model *model)
{
    return model->reader.setup.features->field_count;
}

const struct model_reader *sherd_model_reader(const sherd_model *model)
{
    return &model->reader;
}

static bool is_for(const struct workspace *space, const char *layer)
{
    const char *own = space->scorer.layer;
    return own == NULL || layer == NULL ? own == layer : strcmp(own, layer) == 0;
}

/* `layer` is NULL for scores. */
static enum status borrow(sherd_model *model, const char *layer, struct workspace **space,
                          struct error *err)
{
    monitor_lock(&model->monitor);
    struct workspace **link = &model->idle;
    while (*link != NULL && !is_for(*link, layer)) {
        link = &(*link)->next;
    }
    if ((*space = *link) != NULL) {
        *link = (*space)->next;
    }
    monitor_unlock(&model->monitor);
    if (*space != NULL) {
        return STATUS_OK;
    }
    if ((*space = calloc(1, sizeof **space)) == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    enum status status = row_scorer_init(&(*space)->scorer, &model->reader.setup, layer, err);
    (*space)->text.unread = (*space)->scorer.output.unread;
    if (status != STATUS_OK) {
        destroy_workspace(*space);
    }
    return status;
}

/* Returns `status`, which is that of the call. */
static enum status give_back(sherd_model *model, struct workspace *space, enum status status)
{
    if (status == STATUS_NO_MEMORY) {
        destroy_workspace(space);
        return status;
    }
    monitor_lock(&model->monitor);
    space->next = model->idle;
    model->idle = space;
    monitor_unlock(&model->monitor);
    return status;
}

static enum status read_rows(void *context, const struct rows *rows, struct error *err)
{
    (void)err;
    const sherd_model *model = context;
    for (size_t t = 0; t < model->reader.setup.features->table_count; t++) {
        table_read(model->tables[t], READ_MARKED, &rows[t]);
    }
    return STATUS_OK;
}

static struct model_weights weights_of(sherd_model *model)
{
    return (struct model_weights){model->reader.dense, model, read_rows};
}

/* The first `width` of each row's `heads` scores go to `scores`. */
struct score_copy {
    float *scores;
    size_t width, heads;
};

static void copy_counts(const struct row_scorer *scorer, struct sherd_field_counts *counts)
{
    const struct features *features = scorer->setup->features;
    const bool *unread = scorer->output.unread;
    for (size_t i = 0; i < features->field_count; i++) {
        const struct unseen_field *field = &scorer->unseen.fields[i];
        counts[i] = (struct sherd_field_counts){.name = features->fields[i].name};
        if (recipe_of(features)->rules[i].crossed_count == 0 &&
            (unread == NULL || !unread[features->dense_count + i])) {
            counts[i].values = field->values + field->missing;
            counts[i].unseen = field->values_unseen + field->missing_unseen;
        }
    }
}

enum status sherd_model_run_layer(sherd_model *model, const char *layer, struct row_source source,
                                  struct row_sink sink, struct sherd_field_counts *counts,
                                  struct error *err)
{
    struct workspace *space;
    TRY(borrow(model, layer, &space, err));
    struct model_weights weights = weights_of(model);
    enum status status = row_scorer_run(&space->scorer, &weights, source, sink, err);
    if (counts != NULL) {
        copy_counts(&space->scorer, counts);
    }
    return give_back(model, space, status);
}

static enum status copy_scores(void *context, size_t first_row, const struct batch *batch,
                               const struct program_output *output, struct error *err)
{
    (void)err;
    const struct score_copy *copy = context;
    for (size_t row = 0; row < batch->rows; row++) {
        memcpy(copy->scores + (first_row + row) * copy->width, output->scores + row * copy->heads,
               copy->width * sizeof(float));
    }
    return STATUS_OK;
}

static enum status run_lines(sherd_model *model, const char *layer, const char *header,
                             const char *const *rows, size_t count, struct row_sink sink,
                             struct error *err)
{
    struct workspace *space;
    TRY(borrow(model, layer, &space, err));
    struct row_source source;
    enum status status =
        text_rows_start(&space->text, &model->reader.setup, header, rows, count, &source, err);
    if (status == STATUS_OK) {
        struct model_weights weights = weights_of(model);
        status = row_scorer_run(&space->scorer, &weights, source, sink, err);
    }
    return give_back(model, space, status);
}

static enum status score(sherd_model *model, const char *header, const char *const *rows,
                         size_t count, bool takes_all, float *scores, struct error *err)
{
    if (model == NULL || (count > 0 && (rows == NULL || scores == NULL))) {
        return FAIL(err, STATUS_INVALID, "model, rows and scores must not be NULL");
    }
    size_t heads = MAX_OF(sherd_model_label_count(model), 1);
    struct score_copy copy = {scores, takes_all ? heads : 1, heads};
    struct row_sink sink = {.context = &copy, .take = copy_scores};
    return run_lines(model, NULL, header, rows, count, sink, err);
}

enum sherd_status sherd_model_score(sherd_model *model, const char *header, const char *const *rows,
                                    size_t count, float *scores, struct sherd_error *err)
{
    struct error cause;
    return sherd_report(score(model, header, rows, count, false, scores, &cause), &cause, err);
}

enum sherd_status sherd_model_score_labels(sherd_model *model, const char *header,
                                           const char *const *rows, size_t count, float *scores,
                                           struct sherd_error *err)
{
    struct error cause;
    return sherd_report(score(model, header, rows, count, true, scores, &cause), &cause, err);
}

static enum status copy_vectors(void *vectors, size_t first_row, const struct batch *batch,
                                const struct program_output *output, struct error *err)
{
    (void)err;
    memcpy((float *)vectors + first_row * output->columns, output->vectors,
           batch->rows * output->columns * sizeof(float));
    return STATUS_OK;
}

enum sherd_status sherd_model_embed(sherd_model *model, const char *layer, const char *header,
                                    const char *const *rows, size_t count, float *vectors,
                                    struct sherd_error *err)
{
    struct error cause;
    struct row_sink sink = {.context = vectors, .take = copy_vectors};
    enum status status =
        model == NULL || layer == NULL || (count > 0 && (rows == NULL || vectors == NULL))
            ? FAIL(&cause, STATUS_INVALID, "model, layer, rows and vectors must not be NULL")
            : run_lines(model, layer, header, rows, count, sink, &cause);
    return sherd_report(status, &cause, err);
}

static enum status find_dim(sherd_model *model, const char *layer, size_t *dim, struct error *err)
{
    if (model == NULL || layer == NULL || dim == NULL) {
        return FAIL(err, STATUS_INVALID, "model, layer and dim must not be NULL");
    }
    struct workspace *space;
    TRY(borrow(model, layer, &space, err));
    *dim = space->scorer.output.columns;
    return give_back(model, space, STATUS_OK);
}

enum sherd_status sherd_model_layer_dim(sherd_model *model, const char *layer, size_t *dim,
                                        struct sherd_error *err)
{
    struct error cause;
    return sherd_report(find_dim(model, layer, dim, &cause), &cause, err);
}
