/* libsherd: scoring raw rows with a checkpoint. Declared in sherd.h. */
#include "common/base/file.h"
#include "common/base/thread.h"
#include "common/checkpoint/layout.h"
#include "common/library/sherd_status.h"
#include "trainer/model/row_scorer.h"

#include <stdlib.h>

struct sherd_model {
    char dir[PATH_MAX];
    struct model_reader reader;
    struct table *tables[TABLES_MAX];
    /* A call borrows a scorer, so there are as many as calls have ever run at once. */
    struct monitor monitor;
    struct row_scorer *idle;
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

void sherd_model_close(sherd_model *model)
{
    if (model == NULL) {
        return;
    }
    for (struct row_scorer *scorer; (scorer = model->idle) != NULL;) {
        model->idle = scorer->next;
        row_scorer_destroy(scorer);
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

static enum status borrow(sherd_model *model, struct row_scorer **scorer, struct error *err)
{
    monitor_lock(&model->monitor);
    if ((*scorer = model->idle) != NULL) {
        model->idle = (*scorer)->next;
    }
    monitor_unlock(&model->monitor);
    return *scorer != NULL ? STATUS_OK
                           : row_scorer_create(&model->reader, model->tables, scorer, err);
}

static enum status score(sherd_model *model, const char *header, const char *const *rows,
                         size_t count, float *scores, struct error *err)
{
    if (model == NULL || (count > 0 && (rows == NULL || scores == NULL))) {
        return FAIL(err, STATUS_INVALID, "model, rows and scores must not be NULL");
    }
    struct row_scorer *scorer;
    TRY(borrow(model, &scorer, err));
    enum status status = row_scorer_run(scorer, header, rows, count, scores, err);
    if (status == STATUS_NO_MEMORY) {
        /* Its buffers would remember the failure. */
        row_scorer_destroy(scorer);
        return status;
    }
    monitor_lock(&model->monitor);
    scorer->next = model->idle;
    model->idle = scorer;
    monitor_unlock(&model->monitor);
    return status;
}

enum sherd_status sherd_model_score(sherd_model *model, const char *header, const char *const *rows,
                                    size_t count, float *scores, struct sherd_error *err)
{
    struct error cause;
    return sherd_report(score(model, header, rows, count, scores, &cause), &cause, err);
}
