#include "trainer/data/parse/towers.h"

#include "trainer/data/parse/slot_routes.h"

#define COUNTS_NAME "item_frequency"

static bool is_dense(const struct features *features, const char *name)
{
    for (size_t i = 0; i < features->dense_count; i++) {
        if (routes_is_named(features->dense_names[i], name)) {
            return true;
        }
    }
    return false;
}

static bool has_name(const struct conf_strings *names, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(names->items[i], name) == 0) {
            return true;
        }
    }
    return false;
}

static bool column_tells_of_item(const struct recipe *recipe, const char *name)
{
    const struct conf_strings *item = &recipe->job->model.item;
    size_t count = recipe->features.field_count;
    size_t field = recipe_find_field(recipe, name);
    bool tells = field < count && field == recipe->item_id;
    for (size_t i = 0; i < item->count; i++) {
        size_t listed = recipe_find_field(recipe, item->items[i]);
        tells |= routes_is_named(name, item->items[i]) || routes_is_named(item->items[i], name);
        for (size_t k = 0; listed < count && k < recipe->rules[listed].crossed_count; k++) {
            tells |= recipe->rules[listed].crossed[k] == field;
        }
    }
    return tells;
}

static unsigned input_tells_of(const struct recipe *recipe, const char *name)
{
    size_t field = recipe_find_field(recipe, name);
    if (field == recipe->features.field_count || recipe->rules[field].crossed_count == 0) {
        return column_tells_of_item(recipe, name) ? TELLS_OF_ITEM : TELLS_OF_QUERY;
    }
    unsigned tells = 0;
    for (size_t i = 0; i < recipe->rules[field].crossed_count; i++) {
        const char *part = recipe->features.fields[recipe->rules[field].crossed[i]].name;
        tells |= column_tells_of_item(recipe, part) ? TELLS_OF_ITEM : TELLS_OF_QUERY;
    }
    return tells;
}

static enum status check_tower(const struct recipe *recipe, const char *key,
                               const struct conf_strings *names, struct error *err)
{
    const struct conf_strings *item = &recipe->job->model.item;
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->items[i];
        const char *fault = NULL;
        if (recipe_find_field(recipe, name) == recipe->features.field_count &&
            !is_dense(&recipe->features, name)) {
            fault = "is no input; check that the data has this column, and list it in data.sparse "
                    "or data.dense if the job has those";
        } else if (has_name(names, i, name)) {
            fault = "is listed twice";
        } else if (names != item && has_name(item, item->count, name)) {
            fault = "is in model.item too, so the query would know its answer; remove one";
        } else if (names != item && recipe_find_field(recipe, name) != recipe->item_id &&
                   (input_tells_of(recipe, name) & TELLS_OF_ITEM) != 0) {
            fault = "shares a column with the item, as through a cross, so a tower would know the "
                    "other's input; keep each cross within one tower";
        }
        if (fault != NULL) {
            return FAIL(err, STATUS_INVALID, "%s: %s: '%.200s' %s", job_origin(recipe->job, key),
                        key, name, fault);
        }
    }
    return STATUS_OK;
}

enum status towers_check(const struct recipe *recipe, struct error *err)
{
    const struct job *job = recipe->job;
    const char *given = job->model.item_id;
    TRY(check_tower(recipe, "model.item", &job->model.item, err));
    TRY(check_tower(recipe, "model.query", &job->model.query, err));
    bool is_found = towers_field_has_column(recipe, recipe->item_id);
    if (given != NULL &&
        (!is_found || has_name(&job->model.query, job->model.query.count, given))) {
        return FAIL(err, STATUS_INVALID,
                    "%s: model.item_id: '%.200s' must be a column in data.sparse, and not of the "
                    "query",
                    job_origin(job, "model.item_id"), given);
    }
    if (!is_found) {
        return FAIL(err, STATUS_INVALID,
                    "%s: model.item: no sparse column tells one item from another; add the item's "
                    "id here, or name it in model.item_id",
                    job_origin(job, "model.item"));
    }
    return STATUS_OK;
}

/* Until model.item_id is decided, the tower's first sparse column stands in. */
static size_t find_item_id(const struct recipe *recipe)
{
    const struct job_model *model = &recipe->job->model;
    if (model->item_id != NULL) {
        return recipe_find_field(recipe, model->item_id);
    }
    for (size_t i = 0; i < model->item.count; i++) {
        size_t field = recipe_find_field(recipe, model->item.items[i]);
        if (towers_field_has_column(recipe, field)) {
            return field;
        }
    }
    return recipe->features.field_count;
}

/* SASRec's history is one of items, unless the job gives it a space or another field joins its. */
static void share_space(struct recipe *recipe)
{
    const struct job_model *model = &recipe->job->model;
    size_t count = recipe->features.field_count;
    size_t history =
        model->type == MODEL_SASREC ? recipe_find_field(recipe, model->query.items[0]) : count;
    if (history == count || recipe->rules[history].space != NULL) {
        return;
    }
    for (size_t field = 0; field < count; field++) {
        const char *space = recipe->rules[field].space;
        if (space != NULL && strcmp(space, model->query.items[0]) == 0) {
            return;
        }
    }
    const char *space = recipe->rules[recipe->item_id].space;
    recipe->rules[history].space =
        space != NULL ? space : recipe->features.fields[recipe->item_id].name;
}

void towers_resolve(struct recipe *recipe, struct feature_field *fields)
{
    const struct job_model *model = &recipe->job->model;
    recipe->item_id = find_item_id(recipe);
    if (!towers_field_has_column(recipe, recipe->item_id)) {
        return;
    }
    for (size_t i = 0; i < model->item.count; i++) {
        size_t field = recipe_find_field(recipe, model->item.items[i]);
        if (field < recipe->features.field_count) {
            recipe->rules[field].describes_item = true;
        }
    }
    for (size_t field = 0; field < recipe->features.field_count; field++) {
        fields[field].tells_of = input_tells_of(recipe, fields[field].name);
    }
    recipe->rules[recipe->item_id].is_quoted = true;
    share_space(recipe);
}

void towers_add_counts(struct recipe *recipe, struct feature_field *fields,
                       struct feature_table *tables)
{
    struct features *features = &recipe->features;
    fields[features->field_count] =
        (struct feature_field){.name = COUNTS_NAME, .table = features->table_count};
    features->item_field = &fields[features->field_count];
    tables[features->table_count++] =
        (struct feature_table){.name = COUNTS_NAME, .dim = 1, .is_count = true};
}
