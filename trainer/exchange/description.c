#include "trainer/exchange/description.h"

#include "common/base/json.h"
#include "common/base/text.h"
#include "trainer/data/parse/cell_value.h"
#include "trainer/data/parse/recipe.h"
#include "trainer/exchange/export_format.h"

static void add_options(json_t **field, const struct features *features,
                        const struct field_rule *rule)
{
    if (rule->split != 0) {
        json_put(field, "split", json_bytes((struct bytes){&rule->split, 1}));
    }
    if (rule->has_buckets) {
        json_t *buckets = rule->bound_count == 0 ? json_text("log") : json_array();
        for (size_t i = 0; i < rule->bound_count; i++) {
            json_push(&buckets, json_number(rule->bounds[i]));
        }
        json_put(field, "buckets", buckets);
    }
    if (rule->crossed_count > 0) {
        json_t *cross = json_array();
        for (size_t i = 0; i < rule->crossed_count; i++) {
            json_push(&cross, json_text(features->fields[rule->crossed[i]].name));
        }
        json_put(field, "cross", cross);
    }
}

static json_t *describe_fields(const struct features *features)
{
    const struct recipe *recipe = recipe_of(features);
    json_t *fields = json_array();
    for (size_t i = 0; i < features->field_count; i++) {
        const struct field_rule *rule = &recipe->rules[i];
        const char *ids = rule->crossed_count > 0 ? "cross"
                          : rule->has_buckets     ? "bucket"
                          : rule->is_numeric      ? "number"
                                                  : "xxh3_64";
        /* The seed is text, because many JSON readers round large numbers. */
        json_t *field =
            JSON_MEMBERS({"name", json_text(features->fields[i].name)},
                         {"table", json_text(features->tables[features->fields[i].table].name)},
                         {"ids", json_text(ids)}, {"space", json_text(rule->space)},
                         {"seed", json_sprintf("%" PRIu64, recipe->seeds[i])},
                         {"list", json_boolean(recipe_field_is_list(recipe, i))},
                         {"valued", json_boolean(rule->is_valued)},
                         {"pooling", json_text(pooling_name(rule->pooling))});
        add_options(&field, features, rule);
        if (features->fields[i].max_length > 0) {
            json_put(&field, "max_length", json_count(features->fields[i].max_length));
        }
        json_push(&fields, field);
    }
    return fields;
}

static json_t *describe_tables(const struct model_reader *reader)
{
    const struct features *features = reader->setup.features;
    json_t *tables = json_array();
    for (size_t t = 0; t < features_scoring_tables(features); t++) {
        const struct model_table *table = &model_parameters(reader->setup.model)->tables[t];
        json_push(&tables,
                  JSON_MEMBERS({"name", json_text(features->tables[t].name)},
                               {"rows", json_count(model_reader_row_count(reader, t))},
                               {"dim", json_count(table->random_width)},
                               {"linear", json_boolean(table->width > table->random_width)}));
    }
    return tables;
}

static json_t *describe_settings(struct bytes settings)
{
    json_t *values = json_object();
    for (struct setting line; settings_next(&settings, &line);) {
        if (job_key_effect(line.key) == EFFECT_MODEL) {
            json_put(&values, line.key, json_bytes(line.value));
        }
    }
    return values;
}

static json_t *describe_names(const char *const *names, size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        json_push(&list, json_text(names[i]));
    }
    return list;
}

/* A center is given as far as it matters: within the knots. */
static json_t *describe_numbers(const struct features *features)
{
    const struct number_encoding *encoding = &recipe_of(features)->numbers;
    json_t *columns = json_array();
    for (size_t column = 0; features->dense_starts != NULL && column < features->dense_count;
         column++) {
        size_t first = features->dense_starts[column];
        float center = encoding->zero[first];
        json_t *knots = json_array();
        json_push(&knots, json_number(encoding->low[first]));
        for (size_t i = first; i + 1 < features->dense_starts[column + 1]; i++) {
            json_push(&knots, json_number(encoding->high[i]));
            center = encoding->zero[i] > encoding->low[i] ? encoding->zero[i] : center;
        }
        json_push(&columns, JSON_MEMBERS({"knots", knots}, {"center", json_number(center)}));
    }
    return columns;
}

static json_t *describe_head(const struct feature_label *label)
{
    return JSON_MEMBERS({"task", json_text(label->regression ? "regression" : "binary")},
                        {"label_center", json_number(label->center)},
                        {"label_scale", json_number(label->scale)});
}

static json_t *describe_heads(const struct features *features)
{
    if (features->item_field != NULL) {
        return JSON_MEMBERS({"task", json_text("retrieval")});
    }
    if (features->label_count == 1) {
        return describe_head(features->labels);
    }
    json_t *labels = json_array();
    for (size_t i = 0; i < features->label_count; i++) {
        json_t *label = JSON_MEMBERS({"name", json_text(features->labels[i].name)});
        json_merge(&label, describe_head(&features->labels[i]));
        json_push(&labels, label);
    }
    return JSON_MEMBERS({"labels", labels});
}

/* Version 1 has one head, in the label's own units. */
static bool has_later_heads(const struct features *features)
{
    const struct feature_label *label = features->labels;
    return features->label_count != 1 ||
           (label->regression && (label->center != 0 || label->scale != 1));
}

const char *export_version(const struct model_reader *reader)
{
    const struct job *job = &reader->job;
    const struct recipe *recipe = recipe_of(reader->setup.features);
    bool is_later = has_later_heads(&recipe->features) ||
                    (job->data.dense_transform == TRANSFORM_QUANTILE && job->data.dense.count > 0);
    for (size_t i = 0; i < recipe->features.field_count; i++) {
        const struct field_rule *rule = &recipe->rules[i];
        bool has_values = rule->is_valued || (recipe->format != NULL && recipe->format->has_values);
        is_later |= rule->pooling == POOLING_SQRT || recipe->features.fields[i].max_length > 0 ||
                    rule->has_attention || (has_values && job->data.value_transform == VALUES_LOG);
    }
    return is_later ? EXPORT_VERSION : EXPORT_FIRST_VERSION;
}

void export_describe(const struct model_reader *reader, struct buffer *out)
{
    static const char *const transforms[] = {
        [TRANSFORM_NONE] = "none", [TRANSFORM_LOG1P] = "log1p", [TRANSFORM_QUANTILE] = "quantile"};
    const struct job *job = &reader->job;
    const struct features *features = reader->setup.features;
    size_t missing_count = recipe_of(features)->format == NULL ? value_missing_word_count : 0;
    json_t *description = JSON_MEMBERS({"step", json_count(reader->manifest.step)});
    json_merge(&description, describe_heads(features));
    json_merge(&description,
               JSON_MEMBERS({"unseen_id", json_text("zeros")},
                            {"missing", describe_names(value_missing_words, missing_count)},
                            {"dense", describe_names(features->dense_names, features->dense_count)},
                            {"dense_transform", json_text(transforms[job->data.dense_transform])},
                            {"numbers", describe_numbers(features)},
                            {"value_transform",
                             json_text(job->data.value_transform == VALUES_LOG ? "log" : "none")},
                            {"fields", describe_fields(features)},
                            {"tables", describe_tables(reader)},
                            {"settings", describe_settings(reader->manifest.settings)}));
    json_write(description, out);
}
