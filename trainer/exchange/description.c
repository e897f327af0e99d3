/* What every export says of how raw values become inputs. Declared in export.h. */
#include "common/base/json.h"
#include "common/base/text.h"
#include "trainer/data/parse/cell_value.h"
#include "trainer/data/parse/recipe.h"
#include "trainer/exchange/export.h"
#include "trainer/exchange/onnx_inputs.h"

#include <stdio.h>

static void describe_options(struct json *json, const struct features *features,
                             const struct field_rule *rule)
{
    if (rule->split != 0) {
        json_text(json, "split", (char[]){rule->split, '\0'});
    }
    if (rule->has_buckets && rule->bound_count == 0) {
        json_text(json, "buckets", "log");
    } else if (rule->has_buckets) {
        json_open(json, "buckets", '[');
        for (size_t i = 0; i < rule->bound_count; i++) {
            json_number(json, NULL, rule->bounds[i]);
        }
        json_close(json, ']');
    }
    if (rule->crossed_count > 0) {
        json_open(json, "cross", '[');
        for (size_t i = 0; i < rule->crossed_count; i++) {
            json_text(json, NULL, features->fields[rule->crossed[i]].name);
        }
        json_close(json, ']');
    }
}

static void describe_fields(struct json *json, const struct features *features)
{
    const struct recipe *recipe = recipe_of(features);
    json_open(json, "fields", '[');
    for (size_t i = 0; i < features->field_count; i++) {
        const struct field_rule *rule = &recipe->rules[i];
        /* As text, because many JSON readers round large numbers. */
        char seed[32];
        snprintf(seed, sizeof seed, "%" PRIu64, recipe->seeds[i]);
        json_open(json, NULL, '{');
        json_text(json, "name", features->fields[i].name);
        json_text(json, "table", features->tables[features->fields[i].table].name);
        json_text(json, "ids",
                  rule->crossed_count > 0 ? "cross"
                  : rule->has_buckets     ? "bucket"
                  : rule->is_numeric      ? "number"
                                          : "xxh3_64");
        json_text(json, "space", rule->space);
        json_text(json, "seed", seed);
        json_bool(json, "list", field_is_list(features, i));
        json_bool(json, "valued", rule->is_valued);
        json_text(json, "pooling", rule->is_mean ? "mean" : "sum");
        describe_options(json, features, rule);
        json_close(json, '}');
    }
    json_close(json, ']');
}

static void describe_tables(struct json *json, const struct model_reader *reader)
{
    const struct features *features = reader->setup.features;
    json_open(json, "tables", '[');
    for (size_t t = 0; t < features->table_count; t++) {
        const struct model_table *table = &model_parameters(reader->setup.model)->tables[t];
        json_open(json, NULL, '{');
        json_text(json, "name", features->tables[t].name);
        json_integer(json, "rows", model_reader_row_count(reader, t));
        json_integer(json, "dim", table->random_width);
        json_bool(json, "linear", table->width > table->random_width);
        json_close(json, '}');
    }
    json_close(json, ']');
}

static void describe_settings(struct json *json, struct bytes settings)
{
    struct buffer value = {0};
    json_open(json, "settings", '{');
    for (struct setting line; settings_next(&settings, &line);) {
        if (job_key_effect(line.key) == EFFECT_MODEL) {
            buffer_clear(&value);
            buffer_printf(&value, "%.*s", (int)line.value.size, (const char *)line.value.data);
            json_text(json, line.key, buffer_text(&value));
        }
    }
    json_close(json, '}');
    json->text.failed |= value.failed;
    buffer_fini(&value);
}

static void describe_names(struct json *json, const char *key, const char *const *names,
                           size_t count)
{
    json_open(json, key, '[');
    for (size_t i = 0; i < count; i++) {
        json_text(json, NULL, names[i]);
    }
    json_close(json, ']');
}

void export_describe(const struct model_reader *reader, struct buffer *out)
{
    const struct job *job = &reader->job;
    const struct features *features = reader->setup.features;
    struct json json = {0};
    json_integer(&json, "step", reader->manifest.step);
    json_text(&json, "task", job->model.task == TASK_BINARY ? "binary" : "regression");
    json_text(&json, "unseen_id", "zeros");
    describe_names(&json, "missing", value_missing_words,
                   recipe_of(features)->format == NULL ? value_missing_word_count : 0);
    describe_names(&json, "dense", features->dense_names, features->dense_count);
    json_text(&json, "dense_transform",
              job->data.dense_transform == TRANSFORM_LOG1P ? "log1p" : "none");
    describe_fields(&json, features);
    describe_tables(&json, reader);
    describe_settings(&json, reader->manifest.settings);
    buffer_printf(out, "{%s}", buffer_text(&json.text));
    out->failed |= json.text.failed;
    buffer_fini(&json.text);
}
