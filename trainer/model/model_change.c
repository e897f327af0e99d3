#include "trainer/model/model_change.h"

#include "common/base/log.h"
#include "common/base/name_index.h"
#include "common/base/text.h"
#include "trainer/data/parse/field_meaning.h"
#include "trainer/graph/preset.h"
#include "trainer/job/stored.h"

#include <stdio.h>
#include <stdlib.h>

#define RETIRED_KEY "retired_spaces"
#define MISFIT "the checkpoint's weights do not fit"

enum {
    SEED_DIGITS = 16
};

static struct bytes bytes_of(const char *text)
{
    return (struct bytes){text, strlen(text)};
}

static int compare_seeds(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static enum status read_retired(struct model_change *change, struct bytes settings,
                                struct error *err)
{
    struct bytes text = {0};
    settings_find(settings, RETIRED_KEY, &text);
    for (size_t at = 0; at + SEED_DIGITS <= text.size; at += SEED_DIGITS + 1) {
        char digits[SEED_DIGITS + 1] = "";
        memcpy(digits, (const char *)text.data + at, SEED_DIGITS);
        buffer_append(&change->retired, &(uint64_t){strtoull(digits, NULL, 16)}, sizeof(uint64_t));
    }
    return change->retired.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

void model_change_describe(const struct model_change *change, struct buffer *out)
{
    const uint64_t *seeds = (const void *)change->retired.data;
    size_t count = change->retired.size / sizeof *seeds;
    for (size_t i = 0; i < count; i++) {
        buffer_printf(out, "%s%016" PRIx64 "%s", i == 0 ? RETIRED_KEY "=" : "", seeds[i],
                      i + 1 < count ? " " : "\n");
    }
}

/* Appends the side's spaces, and sorts. There is always room for one, so `data` is not NULL. */
static enum status add_seeds(const struct model_side *side, struct buffer *seeds, struct error *err)
{
    for (size_t i = 0; i < side->features->field_count; i++) {
        buffer_append(seeds, &(uint64_t){field_seed(side->features, i)}, sizeof(uint64_t));
    }
    if (seeds->failed || !buffer_reserve(seeds, sizeof(uint64_t))) {
        return FAIL_NO_MEMORY(err);
    }
    qsort(seeds->data, seeds->size / sizeof(uint64_t), sizeof(uint64_t), compare_seeds);
    return STATUS_OK;
}

static bool has_seed(const struct buffer *seeds, uint64_t seed)
{
    return bsearch(&seed, seeds->data, seeds->size / sizeof seed, sizeof seed, compare_seeds) !=
           NULL;
}

/* Finds out how each new field starts, and brings `retired` up to date. */
static enum status sort_new_fields(struct model_change *change, struct error *err)
{
    struct buffer *used = &change->retired;
    TRY(add_seeds(&change->old, used, err));
    const struct pretrained_field *sources = change->setup->pretrained.fields;
    for (size_t i = 0; i < change->now.features->field_count; i++) {
        enum input_state *state = &change->now.inputs[i].state;
        if (*state != INPUT_KEPT && has_seed(used, field_seed(change->now.features, i))) {
            *state = INPUT_SHARED;
        } else if (*state != INPUT_KEPT) {
            *state = sources != NULL && sources[i].file != NULL ? INPUT_PRETRAINED : INPUT_ZERO;
        }
    }
    struct buffer live = {0};
    enum status status = add_seeds(&change->now, &live, err);
    uint64_t *seeds = (void *)used->data;
    size_t count = 0;
    for (size_t i = 0; status == STATUS_OK && i < used->size / sizeof *seeds; i++) {
        if (!has_seed(&live, seeds[i]) && (count == 0 || seeds[count - 1] != seeds[i])) {
            seeds[count++] = seeds[i];
        }
    }
    used->size = count * sizeof *seeds;
    buffer_fini(&live);
    return status;
}

static enum status begin_side(struct model_change *change, struct model_side *side,
                              const struct features *features, const struct model *model,
                              struct error *err)
{
    size_t fields = features->field_count;
    size_t count = fields + features->dense_count;
    *side =
        (struct model_side){.features = features,
                            .model = model,
                            .inputs = arena_alloc(&change->arena, count * sizeof *side->inputs)};
    if (side->inputs == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = 0; i < count; i++) {
        const char *name =
            i < fields ? features->fields[i].name : features->dense_names[i - fields];
        side->inputs[i] = (struct input){name, INPUT_NONZERO};
    }
    return STATUS_OK;
}

/* Marks the inputs that both have. Sets places[i] to the old place of now[i]. */
static enum status match_inputs(struct input *old, size_t old_count, struct input *now,
                                size_t count, size_t *places, struct error *err)
{
    struct name_index names;
    TRY(name_index_init(&names, &exact_names, old_count, err));
    for (size_t i = 0; i < old_count; i++) {
        name_index_add(&names, bytes_of(old[i].name), i);
    }
    for (size_t i = 0; i < count; i++) {
        struct name_entry found = name_index_find(&names, bytes_of(now[i].name));
        if (found.count > 0) {
            now[i].state = old[found.first].state = INPUT_KEPT;
        }
        places[i] = found.first;
    }
    name_index_fini(&names);
    return STATUS_OK;
}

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

/* The old label whose head this one takes over; the count of them if it is new. */
static size_t find_old_label(const struct model_change *change, size_t index)
{
    const struct job_data *now = &change->setup->job->data;
    const struct job_data *old = &change->old_job.data;
    return now->labels.count == 1 && old->labels.count == 1
               ? 0
               : labels_find(old, now->labels.items[index]);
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
    while (same < shared && find_old_label(change, same) == same) {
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
        size_t place = find_old_label(change, i);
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

static enum status label_columns(struct model_change *change, struct error *err)
{
    struct model_side *now = &change->now;
    TRY(columns_init(&change->old.columns, model_graph(change->old.model), change->old.inputs,
                     err));
    TRY(columns_init(&now->columns, model_graph(now->model), now->inputs, err));
    if (!now->columns.has_dead_product) {
        return STATUS_OK;
    }
    for (size_t i = 0; i < now->features->field_count; i++) {
        if (now->inputs[i].state == INPUT_ZERO) {
            now->inputs[i].state = INPUT_NONZERO;
        }
    }
    columns_fini(&now->columns);
    return columns_init(&now->columns, model_graph(now->model), now->inputs, err);
}

static bool is_identity(const size_t *places, size_t count, size_t old_count)
{
    bool is_same = count == old_count;
    for (size_t i = 0; is_same && i < count; i++) {
        is_same = places[i] == i;
    }
    return is_same;
}

static enum status fail_misfit(const struct model_variable *old, const struct model_variable *now,
                               struct error *err)
{
    if (old->rows == now->rows && old->columns == now->columns) {
        return FAIL(err, STATUS_INVALID, MISFIT ", as %.200s now reads or feeds other layers",
                    now->name);
    }
    return FAIL(err, STATUS_INVALID,
                MISFIT ", as shapes have changed: %.200s (%zux%zu, now %zux%zu)", now->name,
                old->rows, old->columns, now->rows, now->columns);
}

static bool formulas_agree(const struct column *old, const struct column *now, size_t count,
                           const size_t *places)
{
    for (size_t i = 0; old != NULL && now != NULL && i < count; i++) {
        if (places[i] != SIZE_MAX && old[places[i]].formula != now[i].formula) {
            return false;
        }
    }
    return true;
}

static enum status match_variable(struct model_change *change, size_t index, size_t old_index,
                                  struct error *err)
{
    const struct model_variable *now = &model_parameters(change->now.model)->variables[index];
    const struct model_variable *old = &model_parameters(change->old.model)->variables[old_index];
    struct axes axes = change->now.columns.variables[index];
    struct axes old_axes = change->old.columns.variables[old_index];
    size_t *rows = arena_alloc(&change->arena, (now->rows + now->columns) * sizeof *rows);
    if (rows == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    size_t *columns = rows + now->rows;
    /* Only an output of one unit is ever renamed. */
    bool is_renamed = strcmp(old->name, now->name) != 0;
    enum status status = is_renamed ? STATUS_OK
                                    : columns_match(old_axes.columns, old->columns, axes.columns,
                                                    now->columns, columns, err);
    if (status == STATUS_OK && axes.rows != NULL && old_axes.rows != NULL) {
        status = columns_match(old_axes.rows, old->rows, axes.rows, now->rows, rows, err);
    } else {
        for (size_t row = 0; row < now->rows; row++) {
            rows[row] = row < old->rows ? row : SIZE_MAX;
        }
    }
    if (status != STATUS_OK) {
        return status == STATUS_END ? fail_misfit(old, now, err) : status;
    }
    if (!formulas_agree(old_axes.rows, axes.rows, now->rows, rows)) {
        change->affected_variable = now->name;
    }
    if (is_renamed || !is_identity(rows, now->rows, old->rows) ||
        !is_identity(columns, now->columns, old->columns)) {
        struct variable_move move = {index, old, rows, columns, true};
        buffer_append(&change->moves, &move, sizeof move);
    }
    return STATUS_OK;
}

static bool renames_outputs(const struct model_change *change)
{
    return change->setup->job->model.layers.count == 0 && change->old_job.model.layers.count == 0 &&
           (change->old.features->label_count == 1) != (change->now.features->label_count == 1);
}

/* A preset's output is named after its label only if there are several. NULL if out of memory. */
static const char *former_name(struct model_change *change, const char *name)
{
    const struct features *old = change->old.features;
    const struct features *now = change->now.features;
    if (!renames_outputs(change)) {
        return name;
    }
    for (size_t i = 0; i < now->label_count; i++) {
        struct layer_name layer = preset_output_name(now, i);
        size_t size = strlen(layer.text);
        size_t place = find_old_label(change, i);
        if (place < old->label_count && strncmp(name, layer.text, size) == 0 && name[size] == '.') {
            return arena_printf(&change->arena, "%s%s", preset_output_name(old, place).text,
                                name + size);
        }
    }
    return name;
}

static struct bytes layer_of(const char *variable)
{
    return (struct bytes){variable, strcspn(variable, ".")};
}

/* What has become of one of the old model's variables. */
struct fate {
    bool is_kept;
    bool keeps_layer; /* Set in a layer's first variable. */
};

struct old_variables {
    struct name_index names, layers;
    struct fate *fates;
};

static enum status find_variable(struct model_change *change, struct old_variables *old,
                                 size_t index, struct error *err)
{
    const char *name =
        former_name(change, model_parameters(change->now.model)->variables[index].name);
    if (name == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    struct name_entry layer = name_index_find(&old->layers, layer_of(name));
    if (layer.count > 0) {
        old->fates[layer.first].keeps_layer = true;
    }
    struct name_entry found = name_index_find(&old->names, bytes_of(name));
    if (found.count > 0) {
        old->fates[found.first].is_kept = true;
        return match_variable(change, index, found.first, err);
    }
    struct variable_move move = {.variable = index, .is_in_old_layer = layer.count > 0};
    buffer_append(&change->moves, &move, sizeof move);
    return STATUS_OK;
}

static enum status find_variables(struct model_change *change, struct old_variables *old,
                                  struct error *err)
{
    const struct model_variable *variables = model_parameters(change->old.model)->variables;
    size_t count = model_parameters(change->old.model)->variable_count;
    TRY(name_index_init(&old->names, &exact_names, count, err));
    TRY(name_index_init(&old->layers, &exact_names, count, err));
    for (size_t i = 0; i < count; i++) {
        name_index_add(&old->names, bytes_of(variables[i].name), i);
        name_index_add(&old->layers, layer_of(variables[i].name), i);
    }
    for (size_t i = 0; i < model_parameters(change->now.model)->variable_count; i++) {
        TRY(find_variable(change, old, i, err));
    }
    /* A layer that stays may have lost an input that the job still has. */
    for (size_t i = 0; i < count; i++) {
        const struct column *rows = change->old.columns.variables[i].rows;
        size_t layer = name_index_find(&old->layers, layer_of(variables[i].name)).first;
        if (!old->fates[i].is_kept && old->fates[layer].keeps_layer &&
            (rows == NULL || rows->unmatched == NULL)) {
            change->affected_variable = variables[i].name;
        }
    }
    return change->moves.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

static enum status match_variables(struct model_change *change, struct error *err)
{
    size_t count = model_parameters(change->old.model)->variable_count;
    struct old_variables old = {.fates = calloc(count + 1, sizeof *old.fates)};
    enum status status =
        old.fates == NULL ? FAIL_NO_MEMORY(err) : find_variables(change, &old, err);
    name_index_fini(&old.layers);
    name_index_fini(&old.names);
    free(old.fates);
    return status;
}

static enum status compare(struct model_change *change, struct error *err)
{
    struct model_side *old = &change->old;
    struct model_side *now = &change->now;
    TRY(begin_side(change, old, change->old_features, change->old_model, err));
    TRY(begin_side(change, now, change->setup->features, change->setup->model, err));
    size_t old_fields = old->features->field_count;
    size_t fields = now->features->field_count;
    size_t *places =
        arena_alloc(&change->arena, (fields + now->features->dense_count) * sizeof *places);
    if (places == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    TRY(match_inputs(old->inputs, old_fields, now->inputs, fields, places, err));
    TRY(match_inputs(old->inputs + old_fields, old->features->dense_count, now->inputs + fields,
                     now->features->dense_count, places + fields, err));
    TRY(check_labels(change, err));
    TRY(check_keys(change, err));
    TRY(check_dense_columns(change, places + fields, err));
    TRY(check_fields(change, places, describe_options, err));
    TRY(sort_new_fields(change, err));
    TRY(label_columns(change, err));
    TRY(match_variables(change, err));
    TRY(check_fields(change, places, describe_rows, err));
    const struct input *unweighted = now->columns.unweighted;
    if (unweighted != NULL && unweighted->state == INPUT_SHARED) {
        return FAIL(err, STATUS_INVALID,
                    "the new field '%.200s' would change the scores at once, as the checkpoint has "
                    "rows in its space, from another field or an earlier model. Give it a new "
                    "`space` in data.fields, or train a new model",
                    unweighted->name);
    }
    return STATUS_OK;
}

enum status model_change_init(struct model_change *change, const struct setup *setup,
                              struct bytes settings, struct error *err)
{
    *change = (struct model_change){.setup = setup};
    TRY(read_retired(change, settings, err));
    if (job_has_stored_model(setup->job, settings)) {
        return STATUS_OK;
    }
    enum status status = job_from_settings(&change->old_job, settings, err);
    if (status != STATUS_OK) {
        return status == STATUS_END ? STATUS_OK : status;
    }
    TRY(features_create(&change->old_job, &change->old_features, err));
    TRY(model_create(&change->old_job, change->old_features, &change->old_model, err));
    return compare(change, err);
}

void model_change_fini(struct model_change *change)
{
    columns_fini(&change->old.columns);
    columns_fini(&change->now.columns);
    model_destroy(change->old_model);
    features_destroy(change->old_features);
    job_fini(&change->old_job);
    buffer_fini(&change->moves);
    buffer_fini(&change->retired);
    arena_fini(&change->arena);
    *change = (struct model_change){0};
}

static void log_unmatched(const char *what, const struct input *inputs, size_t count, bool warns)
{
    struct buffer names = {0};
    for (size_t i = 0; i < count; i++) {
        if (inputs[i].state != INPUT_KEPT) {
            buffer_printf(&names, "%s%s", names.size > 0 ? ", " : "", inputs[i].name);
        }
    }
    if (names.size > 0 && warns) {
        log_warning("the job leaves out %s of the checkpoint, so scores change: %s", what,
                    buffer_text(&names));
    } else if (names.size > 0) {
        log_info("new %s: %s", what, buffer_text(&names));
    }
    buffer_fini(&names);
}

static void log_labels(const struct job_data *now, const struct job_data *old)
{
    if (now->labels.count == 1 && old->labels.count == 1) {
        if (labels_find(old, now->labels.items[0]) != 0) {
            log_warning("the checkpoint's model predicts '%s', and this job's '%s'",
                        old->labels.items[0], now->labels.items[0]);
        }
        return;
    }
    for (size_t i = 0; i < now->labels.count; i++) {
        if (labels_find(old, now->labels.items[i]) == old->labels.count) {
            log_info("new label: %s", now->labels.items[i]);
        }
    }
    for (size_t i = 0; i < old->labels.count; i++) {
        if (labels_find(now, old->labels.items[i]) == now->labels.count) {
            log_warning("the job leaves out the checkpoint's label '%s'", old->labels.items[i]);
        }
    }
}

static bool heads_agree(const struct model_change *change)
{
    const uint64_t *old = change->old.columns.head_formulas;
    const uint64_t *now = change->now.columns.head_formulas;
    size_t old_count = change->old.features->label_count;
    size_t count = change->now.features->label_count;
    if (old_count == 0 || count == 0) {
        return old[0] == now[0];
    }
    for (size_t i = 0; !renames_outputs(change) && i < count; i++) {
        size_t place = find_old_label(change, i);
        if (place < old_count && old[place] != now[i]) {
            return false;
        }
    }
    return true;
}

void model_change_log(const struct model_change *change)
{
    if (change->now.inputs == NULL) {
        return;
    }
    const struct model_side *sides[] = {&change->now, &change->old};
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        const struct features *features = sides[i]->features;
        log_unmatched("fields", sides[i]->inputs, features->field_count, i == 1);
        log_unmatched("dense columns", sides[i]->inputs + features->field_count,
                      features->dense_count, i == 1);
    }
    const struct input *unweighted = change->now.columns.unweighted;
    if (unweighted != NULL) {
        log_warning("the new input '%s' changes the scores from the start: %s", unweighted->name,
                    unweighted->state == INPUT_PRETRAINED
                        ? "the model adds up its pretrained rows"
                        : "it is paired in a term that could not learn from 0");
    } else if (change->affected_variable != NULL || !heads_agree(change)) {
        log_warning(
            "the model differs from the checkpoint's at %s, so scores change from the start",
            change->affected_variable != NULL ? change->affected_variable : "its output");
    }
    log_labels(&change->setup->job->data, &change->old_job.data);
}
