/* What every export says of how raw values become inputs. Declared in export.h. */
#include "common/base/json.h"
#include "common/base/text.h"
#include "trainer/data/parse/cell_value.h"
#include "trainer/data/parse/recipe.h"
#include "trainer/exchange/export.h"
#include "trainer/exchange/onnx_inputs.h"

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
                         {"list", json_boolean(field_is_list(features, i))},
                         {"valued", json_boolean(rule->is_valued)},
                         {"pooling", json_text(rule->is_mean ? "mean" : "sum")});
        add_options(&field, features, rule);
        json_push(&fields, field);
    }
    return fields;
}

static json_t *describe_tables(const struct model_reader *reader)
{
    const struct features *features = reader->setup.features;
    json_t *tables = json_array();
    for (size_t t = 0; t < features->table_count; t++) {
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

void export_describe(const struct model_reader *reader, struct buffer *out)
{
    const struct job *job = &reader->job;
    const struct features *features = reader->setup.features;
    size_t missing_count = recipe_of(features)->format == NULL ? value_missing_word_count : 0;
    json_write(
        JSON_MEMBERS({"step", json_count(reader->manifest.step)},
                     {"task", json_text(job->model.task == TASK_BINARY ? "binary" : "regression")},
                     {"unseen_id", json_text("zeros")},
                     {"missing", describe_names(value_missing_words, missing_count)},
                     {"dense", describe_names(features->dense_names, features->dense_count)},
                     {"dense_transform",
                      json_text(job->data.dense_transform == TRANSFORM_LOG1P ? "log1p" : "none")},
                     {"fields", describe_fields(features)}, {"tables", describe_tables(reader)},
                     {"settings", describe_settings(reader->manifest.settings)}),
        out);
}
