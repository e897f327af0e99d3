/* The features of a job: its fields, their id spaces, and the tables that hold their rows. Hashed
 * spaces of one dim share a table. Numeric ids use all 64 bits, so each of their spaces needs a
 * table of its own; where there are too many for that, they are hashed too. */
#include "trainer/data/parse/recipe.h"

#include "common/base/hash.h"
#include "common/table/schema.h"
#include "trainer/data/parse/field_options.h"
#include "trainer/data/parse/slot_routes.h"
#include "trainer/data/parse/towers.h"
#include "trainer/job/retrieval_job.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum {
    SPACE_NAME_BYTES_MAX = 36,
    SPARSE_TABLES_MAX = TABLES_MAX - 6 /* The rest are left for dense variables. */
};

/* Those of data.sparse, and then any others that data.fields names. */
static enum status list_fields(struct recipe *recipe, struct feature_field *fields,
                               struct error *err)
{
    const struct job_data *data = &recipe->job->data;
    size_t *count = &recipe->features.field_count;
    for (size_t i = 0; i < data->sparse.count; i++) {
        name_index_add(&recipe->names, text_bytes(data->sparse.items[i]), i);
        fields[(*count)++].name = data->sparse.items[i];
    }
    for (size_t i = 0; i < data->fields.count; i++) {
        const char *name = data->fields.items[i].owner;
        if (labels_find(data, name) < data->labels.count) {
            return FAIL(err, STATUS_INVALID, "'%.200s' is the label, so it cannot be an input too",
                        name);
        }
        if (name_index_add(&recipe->names, text_bytes(name), *count) == *count) {
            fields[(*count)++].name = name;
        }
    }
    return STATUS_OK;
}

static enum status list_labels(struct recipe *recipe, struct error *err)
{
    size_t count = recipe->job->data.labels.count;
    struct job_label *labels = arena_alloc(&recipe->arena, count * sizeof *labels);
    struct feature_label *heads = arena_alloc(&recipe->arena, count * sizeof *heads);
    if (labels == NULL || heads == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = 0; i < count; i++) {
        labels[i] = job_label(recipe->job, i);
        heads[i] = (struct feature_label){.name = labels[i].name,
                                          .regression = labels[i].is_regression,
                                          .weight = labels[i].weight,
                                          .bias = labels[i].output_bias,
                                          .center = labels[i].center,
                                          .scale = labels[i].scale};
    }
    recipe->labels = labels;
    recipe->features.labels = heads;
    recipe->features.label_count = count;
    return STATUS_OK;
}

static enum status join_space(struct recipe *recipe, size_t field, struct error *err)
{
    struct field_rule *rule = &recipe->rules[field];
    const char *name = recipe->features.fields[field].name;
    if (rule->space == NULL) {
        struct bytes slot = recipe->format == NULL ? text_bytes(name) : routes_slot_of(name);
        rule->space = arena_printf(&recipe->arena, "%.*s", (int)slot.size, (const char *)slot.data);
        if (rule->space == NULL) {
            return FAIL_NO_MEMORY(err);
        }
    }
    rule->is_numeric = recipe->format != NULL && recipe->format->has_numeric_ids &&
                       !rule->has_buckets && rule->crossed_count == 0;
    recipe->seeds[field] = hash_name(rule->space);
    rule->leader = name_index_add(&recipe->spaces, text_bytes(rule->space), field);
    struct field_rule *leader = &recipe->rules[rule->leader];
    leader->dim = leader->dim == 0 ? rule->dim : leader->dim;
    if ((rule->dim != 0 && rule->dim != leader->dim) || rule->is_numeric != leader->is_numeric) {
        return FAIL(err, STATUS_INVALID, "'%.200s' and '%.200s' share a space, but not %s", name,
                    recipe->features.fields[rule->leader].name,
                    rule->is_numeric == leader->is_numeric ? "a dim" : "a kind of id");
    }
    return STATUS_OK;
}

static const char *name_table(struct recipe *recipe, size_t field, size_t dim)
{
    const struct field_rule *rule = &recipe->rules[field];
    if (!rule->is_numeric) {
        return dim == recipe->job->model.dim
                   ? "embedding"
                   : arena_printf(&recipe->arena, "embedding_dim%zu", dim);
    }
    bool is_simple = strlen(rule->space) <= SPACE_NAME_BYTES_MAX;
    for (const char *at = rule->space; *at != '\0'; at++) {
        is_simple &= isalnum((unsigned char)*at) || *at == '_';
    }
    return is_simple ? arena_printf(&recipe->arena, "slot_%s", rule->space)
                     : arena_printf(&recipe->arena, "slot%016" PRIx64, recipe->seeds[field]);
}

static enum status choose_table(struct recipe *recipe, size_t field, struct feature_table *tables,
                                size_t *out, struct error *err)
{
    size_t dim = recipe->rules[recipe->rules[field].leader].dim;
    dim = dim == 0 ? recipe->job->model.dim : dim;
    const char *name = name_table(recipe, field, dim);
    if (name == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    size_t *count = &recipe->features.table_count;
    for (*out = 0; *out < *count; ++*out) {
        if (strcmp(tables[*out].name, name) == 0) {
            return STATUS_OK;
        }
    }
    if (*count == SPARSE_TABLES_MAX) {
        return FAIL(
            err, STATUS_INVALID,
            "the fields need more than %d tables, one for each dim; give more of them the same",
            SPARSE_TABLES_MAX);
    }
    tables[(*count)++] = (struct feature_table){.name = name, .dim = dim};
    return STATUS_OK;
}

static enum status choose_tables(struct recipe *recipe, struct feature_field *fields,
                                 struct feature_table *tables, struct error *err)
{
    recipe->features.table_count = 0;
    for (size_t field = 0; field < recipe->features.field_count; field++) {
        TRY(choose_table(recipe, field, tables, &fields[field].table, err));
    }
    return STATUS_OK;
}

static int compare_fields(const void *left, const void *right, void *context)
{
    const struct recipe *recipe = context;
    size_t a = *(const size_t *)left;
    size_t b = *(const size_t *)right;
    const size_t keys[][2] = {{recipe->features.fields[a].table, recipe->features.fields[b].table},
                              {recipe->rules[a].leader, recipe->rules[b].leader},
                              {a, b}};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (keys[i][0] != keys[i][1]) {
            return keys[i][0] < keys[i][1] ? -1 : 1;
        }
    }
    return 0;
}

static enum status build(struct recipe *recipe, struct error *err)
{
    const struct job_data *data = &recipe->job->data;
    size_t most = data->sparse.count + data->fields.count + 1; /* With the item field. */
    struct feature_field *fields = arena_alloc(&recipe->arena, most * sizeof *fields);
    struct feature_table *tables = arena_alloc(&recipe->arena, most * sizeof *tables);
    recipe->rules = arena_alloc(&recipe->arena, most * sizeof *recipe->rules);
    recipe->seeds = arena_alloc(&recipe->arena, most * sizeof *recipe->seeds);
    recipe->order = arena_alloc(&recipe->arena, most * sizeof *recipe->order);
    if (fields == NULL || tables == NULL || recipe->rules == NULL || recipe->seeds == NULL ||
        recipe->order == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    recipe->features = (struct features){.dense_names = data->dense.items,
                                         .dense_count = data->dense.count,
                                         .fields = fields,
                                         .tables = tables};
    TRY(list_labels(recipe, err));
    TRY(name_index_init(&recipe->names, &exact_names, most, err));
    TRY(name_index_init(&recipe->spaces, &exact_names, most, err));
    TRY(list_fields(recipe, fields, err));
    TRY(field_options_read(recipe, fields, err));
    if (job_is_retrieval(recipe->job)) {
        towers_resolve(recipe, fields);
    }
    size_t count = recipe->features.field_count;
    for (size_t field = 0; field < count; field++) {
        TRY(join_space(recipe, field, err));
    }
    if (choose_tables(recipe, fields, tables, err) != STATUS_OK) {
        for (size_t field = 0; field < count; field++) {
            recipe->rules[field].is_numeric = false;
        }
        TRY(choose_tables(recipe, fields, tables, err));
    }
    for (size_t field = 0; field < count; field++) {
        recipe->order[field] = field;
    }
    qsort_r(recipe->order, count, sizeof(size_t), compare_fields, recipe);
    recipe->is_plain = recipe->format == NULL && data->fields.count == 0 &&
                       data->lists.count == 0 && !job_is_retrieval(recipe->job);
    if (job_is_retrieval(recipe->job)) {
        towers_add_counts(recipe, fields, tables);
    }
    return STATUS_OK;
}

static enum status check_inputs(const struct recipe *recipe, struct error *err)
{
    const struct job *job = recipe->job;
    size_t inputs = recipe->features.dense_count + recipe->features.field_count;
    if (inputs == 0) {
        return FAIL(err, STATUS_INVALID,
                    "%s: the model has no inputs: list them in data.sparse or data.dense",
                    job->path);
    }
    if (job->train.batch_size * inputs > JOB_BATCH_CELLS_MAX) {
        return FAIL(err, STATUS_INVALID, "%s: train.batch_size must be at most %zu with %zu inputs",
                    job->path, JOB_BATCH_CELLS_MAX / inputs, inputs);
    }
    return STATUS_OK;
}

enum status features_create(const struct job *job, struct features **out, struct error *err)
{
    *out = NULL;
    struct recipe *recipe = calloc(1, sizeof *recipe);
    if (recipe == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    recipe->job = job;
    recipe->format = line_format_of(job->data.format);
    enum status status = build(recipe, err);
    if (status != STATUS_OK) {
        error_prefix(err, "%s: data.fields", job_origin(job, "data.fields"));
    }
    if (status == STATUS_OK) {
        recipe->missing_number = job->data.dense_transform == TRANSFORM_QUANTILE ? NAN : 0;
        status =
            number_encoding_init(&recipe->numbers, job, &recipe->features, &recipe->arena, err);
    }
    if (status == STATUS_OK && job_is_retrieval(job)) {
        status = towers_check(recipe, err);
    }
    status = status == STATUS_OK ? check_inputs(recipe, err) : status;
    if (status == STATUS_OK && recipe->format != NULL) {
        status = routes_create(recipe, err);
    }
    if (status != STATUS_OK) {
        features_destroy(&recipe->features);
        return status;
    }
    *out = &recipe->features;
    return STATUS_OK;
}

void features_destroy(struct features *features)
{
    struct recipe *recipe = (struct recipe *)features;
    if (recipe != NULL) {
        name_index_fini(&recipe->names);
        name_index_fini(&recipe->spaces);
        arena_fini(&recipe->arena);
        free(recipe);
    }
}
