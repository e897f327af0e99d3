#include "trainer/data/infer/value_sample.h"

#include "common/base/text.h"
#include "trainer/data/infer/preview.h"
#include "trainer/data/input/paths.h"
#include "trainer/data/input/source.h"
#include "trainer/data/input/stall.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    ROWS_MIN = 20,
    ROWS_MAX = 1000,
    CELLS_MAX = 50000, /* Wide rows are fewer, so that no command is held up. */
    TEXT_BYTES_MAX = 200,
    TRAINING_FILES_MAX = 3 /* The first may have no rows. */
};

enum text_kind text_kind_of(const char *text)
{
    enum text_kind kind = TEXT_ASCII;
    for (int length; *text != '\0'; text += length) {
        length = text_utf8_length(text);
        if (length == 0) {
            return TEXT_NOT_UTF8;
        }
        kind = length > 1 ? TEXT_UTF8 : kind;
    }
    return kind;
}

static bool has_id(const struct sampled_values *values, uint64_t id)
{
    for (size_t i = 0; i < values->count; i++) {
        if (values->ids[i] == id) {
            return true;
        }
    }
    return false;
}

static enum status add_value(struct value_sample *sample, const struct preview_value *value,
                             struct error *err)
{
    struct sampled_field *field = &sample->fields[value->field];
    field->filled_rows += field->last_row != sample->rows;
    field->last_row = sample->rows;
    struct sampled_values *values = &field->kinds[text_kind_of(value->text)];
    if (values->count == SAMPLED_VALUES_MAX || has_id(values, value->id)) {
        return STATUS_OK;
    }
    const char *text = arena_printf(&sample->texts, "%.*s", TEXT_BYTES_MAX, value->text);
    if (text == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    values->ids[values->count] = value->id;
    values->texts[values->count++] = text;
    return STATUS_OK;
}

static enum status add_row(void *context, const struct preview_row *row, struct error *err)
{
    struct value_sample *sample = context;
    sample->rows++;
    for (size_t i = 0; i < sample->features->dense_count; i++) {
        sample->dense_filled_rows[i] += fabsf(row->dense[i]) > 0;
    }
    for (size_t i = 0; i < row->value_count; i++) {
        if (row->values[i].text[0] != '\0') {
            TRY(add_value(sample, &row->values[i], err));
        }
    }
    return STATUS_OK;
}

static enum status init(struct value_sample *sample, const struct features *features,
                        struct error *err)
{
    *sample = (struct value_sample){
        .features = features,
        .fields = calloc(features->field_count + 1, sizeof(struct sampled_field)),
        .dense_filled_rows = calloc(features->dense_count + 1, sizeof(size_t))};
    return sample->fields != NULL && sample->dense_filled_rows != NULL ? STATUS_OK
                                                                       : FAIL_NO_MEMORY(err);
}

static enum status pass_over_wrong_data(enum status status)
{
    return status == STATUS_CANCELLED || status == STATUS_NO_MEMORY ? status : STATUS_OK;
}

static enum status add_rows(struct value_sample *sample, const struct dataset *dataset,
                            struct error *err)
{
    size_t rows = CELLS_MAX / MAX_OF(sample->features->field_count, 1);
    return preview_visit(dataset, sample->features, MIN_OF(MAX_OF(rows, ROWS_MIN), ROWS_MAX),
                         add_row, sample, err);
}

enum status value_sample_take(struct value_sample *sample, const struct dataset *dataset,
                              const struct features *features, struct error *err)
{
    TRY(init(sample, features, err));
    return pass_over_wrong_data(add_rows(sample, dataset, err));
}

/* Opening a dataset looks into every file, and there may be thousands. */
struct first_files {
    const struct conf_strings *train;
    const char *paths[TRAINING_FILES_MAX];
    size_t count;
    struct arena *arena;
};

static enum status add_file(void *context, const char *path, struct error *err)
{
    struct first_files *files = context;
    if (strcmp(path, SOURCE_STDIN) == 0) {
        return STATUS_OK;
    }
    files->paths[files->count] = arena_printf(files->arena, "%s", path);
    if (files->paths[files->count] == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    return ++files->count == TRAINING_FILES_MAX ? STATUS_END : STATUS_OK;
}

static enum status list_first_files(void *context, struct error *err)
{
    struct first_files *files = context;
    enum status status = STATUS_OK;
    for (size_t i = 0; i < files->train->count && status == STATUS_OK; i++) {
        status = paths_visit(files->train->items[i], add_file, files, err);
    }
    return pass_over_wrong_data(status);
}

enum status value_sample_take_training(struct value_sample *sample, const struct job *job,
                                       const struct features *features, struct error *err)
{
    TRY(init(sample, features, err));
    struct first_files files = {.train = &job->data.train, .arena = &sample->texts};
    TRY(stall_run(list_first_files, &files, err));
    struct conf_strings paths = {files.paths, files.count};
    struct dataset_options options = {.paths = &paths, .origin = "data.train", .with_labels = true};
    struct dataset *dataset;
    enum status status = dataset_open(job, &options, &dataset, err);
    if (status == STATUS_OK) {
        status = add_rows(sample, dataset, err);
        dataset_close(dataset);
    }
    return pass_over_wrong_data(status);
}

void value_sample_fini(struct value_sample *sample)
{
    free(sample->fields);
    free(sample->dense_filled_rows);
    arena_fini(&sample->texts);
    *sample = (struct value_sample){0};
}
