#include "trainer/model/model_fit.h"

#include "common/base/text.h"
#include "trainer/data/parse/field_meaning.h"
#include "trainer/job/stored.h"
#include "trainer/model/label_change.h"

#include <stdio.h>

static void describe_rows(const struct model_side *side, size_t field, struct buffer *out)
{
    size_t index = side->features->fields[field].table;
    const struct model_table *table = &model_parameters(side->model)->tables[index];
    buffer_printf(out, "dim=%zu\nweights in a row=%zu\ntable=%s\n", table->random_width,
                  table->width, side->features->tables[index].name);
}

static void describe_options(const struct model_side *side, size_t field, struct buffer *out)
{
    field_describe(side->features, field, out);
}

static enum status check_fields(const struct model_change *change, const size_t *places,
                                void (*describe)(const struct model_side *, size_t,
                                                 struct buffer *),
                                struct error *err)
{
    struct buffer old = {0};
    struct buffer now = {0};
    struct buffer changes = {0};
    enum status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < change->now.features->field_count; i++) {
        if (change->now.inputs[i].state != INPUT_KEPT) {
            continue;
        }
        buffer_clear(&old);
        buffer_clear(&now);
        describe(&change->old, places[i], &old);
        describe(&change->now, i, &now);
        if (old.failed || now.failed) {
            status = FAIL_NO_MEMORY(err);
        } else if (!bytes_equal(buffer_bytes(&old), buffer_bytes(&now))) {
            settings_compare(buffer_bytes(&old), buffer_bytes(&now), NULL, &changes);
            status = FAIL(err, STATUS_INVALID,
                          MISFIT ", as field '%.200s' has changed: %.400s. Keep the checkpoint's "
                                 "settings, or train a new model",
                          change->now.inputs[i].name, buffer_text(&changes));
        }
    }
    buffer_fini(&old);
    buffer_fini(&now);
    buffer_fini(&changes);
    return status;
}

static enum status fail_key(const struct model_change *change, const char *key, struct error *err)
{
    return FAIL(err, STATUS_INVALID,
                "%s: " MISFIT ", as they were trained with another %s. Keep the checkpoint's, or "
                "train a new model",
                job_origin(change->setup->job, key), key);
}

static enum status check_label(const struct model_change *change, const struct job_label *now,
                               const struct job_label *old, struct error *err)
{
    const char *option = now->is_regression != old->is_regression ? "task"
                         : !now->is_regression                    ? NULL
                         : now->center != old->center             ? "label_center"
                         : now->scale != old->scale               ? "label_scale"
                                                                  : NULL;
    if (option == NULL) {
        return STATUS_OK;
    }
    if (now->is_one_of_several) {
        return FAIL(err, STATUS_INVALID,
                    "%s: " MISFIT ", as the label '%.200s' was trained with another %s. Keep the "
                    "checkpoint's, or train a new model",
                    job_origin(change->setup->job, TASKS_KEY), now->name, option);
    }
    char key[32];
    snprintf(key, sizeof key, "model.%s", option);
    return fail_key(change, key, err);
}

/* Whether each label has a linear weight of its own in every row. */
static bool has_weights_by_label(const struct job *job, const struct model_side *side)
{
    if (job->model.layers.count == 0) {
        return job->model.type == MODEL_LR || job->model.type == MODEL_FM ||
               job->model.type == MODEL_WIDE_DEEP;
    }
    const struct model_table *tables = model_parameters(side->model)->tables;
    bool has_linear = false;
    for (size_t i = 0; i < side->features->table_count; i++) {
        has_linear |= tables[i].random_width > 0 ? tables[i].width > tables[i].random_width
                                                 : tables[i].width > 1;
    }
    return has_linear;
}

/* A row's linear weights and the columns of model.layers go by a label's place, not by its name. */
static enum status check_label_places(const struct model_change *change, struct error *err)
{
    const struct job *job = change->setup->job;
    const struct conf_strings *now = &job->data.labels;
    const struct conf_strings *old = &change->old_job.data.labels;
    size_t shared = MIN_OF(now->count, old->count);
    size_t same = 0;
    while (same < shared && label_change_old_place(change, same) == same) {
        same++;
    }
    if (same < MAX_OF(now->count, old->count) &&
        (has_weights_by_label(job, &change->now) ||
         has_weights_by_label(&change->old_job, &change->old))) {
        return FAIL(err, STATUS_INVALID,
                    "%s: " MISFIT ", as the model has a linear weight for each label in every row, "
                    "and data.label has changed. Keep the checkpoint's labels and their order, or "
                    "train a new model; deepfm, dnn, mmoe, dcn_v2 and dlrm can gain and lose "
                    "labels",
                    job_origin(job, "data.label"));
    }
    if (same < shared && job->model.layers.count > 0) {
        return FAIL(err, STATUS_INVALID,
                    "%s: " MISFIT ", as model.layers gives each label the column of its place in "
                    "data.label, and '%.200s' has the place that '%.200s' had. Add or remove "
                    "labels at the end",
                    job_origin(job, "data.label"), now->items[same], old->items[same]);
    }
    return STATUS_OK;
}

static enum status check_labels(const struct model_change *change, struct error *err)
{
    TRY(check_label_places(change, err));
    const struct job *job = change->setup->job;
    for (size_t i = 0; i < job->data.labels.count; i++) {
        size_t place = label_change_old_place(change, i);
        if (place < change->old_job.data.labels.count) {
            struct job_label now = job_label(job, i);
            struct job_label old = job_label(&change->old_job, place);
            TRY(check_label(change, &now, &old, err));
        }
    }
    return STATUS_OK;
}

static enum status check_keys(const struct model_change *change, struct error *err)
{
    const struct job *job = change->setup->job;
    const struct job *old = &change->old_job;
    const struct {
        bool has_changed;
        const char *key;
    } keys[] = {
        {job->data.ids != old->data.ids, "data.ids"},
        {job->data.value_transform != old->data.value_transform, "data.value_transform"},
    };
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (keys[i].has_changed) {
            return fail_key(change, keys[i].key, err);
        }
    }
    return STATUS_OK;
}

static enum status check_dense_columns(const struct model_change *change, const size_t *places,
                                       struct error *err)
{
    const struct features *features = change->now.features;
    for (size_t i = 0; i < features->dense_count; i++) {
        if (change->now.inputs[features->field_count + i].state != INPUT_KEPT) {
            continue;
        }
        if (change->setup->job->data.dense_transform != change->old_job.data.dense_transform) {
            return fail_key(change, "data.dense_transform", err);
        }
        if (!dense_columns_agree(change->old.features, places[i], features, i)) {
            return FAIL(err, STATUS_INVALID,
                        MISFIT ", as they were trained with another "
                               "data.numbers.%.200s. Leave it unset, or train a new model",
                        features->dense_names[i]);
        }
    }
    return STATUS_OK;
}

enum status model_fit_check_settings(const struct model_change *change, const size_t *places,
                                     struct error *err)
{
    TRY(check_labels(change, err));
    TRY(check_keys(change, err));
    TRY(check_dense_columns(change, places + change->now.features->field_count, err));
    return check_fields(change, places, describe_options, err);
}

enum status model_fit_check_rows(const struct model_change *change, const size_t *places,
                                 struct error *err)
{
    TRY(check_fields(change, places, describe_rows, err));
    const struct input *unweighted = change->now.columns.unweighted;
    if (unweighted != NULL && unweighted->state == INPUT_SHARED) {
        return FAIL(err, STATUS_INVALID,
                    "the new field '%.200s' would change the scores at once, as the checkpoint has "
                    "rows in its space, from another field or an earlier model. Give it a new "
                    "`space` in data.fields, or train a new model",
                    unweighted->name);
    }
    return STATUS_OK;
}
