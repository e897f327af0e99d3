#include "trainer/exchange/onnx_inputs.h"

#include "trainer/data/parse/recipe.h"

/* The matrix so far. */
struct parts {
    struct buffer names; /* Of const char *. */
    size_t columns;
    size_t *field_starts;
};

static bool is_listed_cell(const struct field_rule *rule)
{
    return rule->split != 0 || rule->is_valued;
}

bool field_is_list(const struct features *features, size_t field)
{
    const struct recipe *recipe = recipe_of(features);
    const struct field_rule *rule = &recipe->rules[field];
    bool is_list = recipe->format != NULL || is_listed_cell(rule);
    for (size_t i = 0; i < rule->crossed_count; i++) {
        is_list |= is_listed_cell(&recipe->rules[rule->crossed[i]]);
    }
    return is_list;
}

static void add_part(struct parts *parts, const char *name)
{
    buffer_append(&parts->names, (const void *)&name, sizeof name);
}

static void place_field(struct parts *parts, const struct setup *setup, size_t field)
{
    size_t table = setup->features->fields[field].table;
    parts->field_starts[field] = parts->columns;
    parts->columns += model_parameters(setup->model)->tables[table].width;
}

static const char *dense_columns(struct onnx *onnx, const struct setup *setup)
{
    const char *raw = onnx_input(onnx, "dense", "", ONNX_FLOAT, setup->features->dense_count);
    const char *is_missing = ONNX_OP(onnx, "IsNaN", raw);
    const char *x = ONNX_OP(onnx, "Where", is_missing, onnx_floats(onnx, &(float){0}, 1), raw);
    if (setup->job->data.dense_transform == TRANSFORM_NONE) {
        return x;
    }
    const char *size = ONNX_OP(onnx, "Abs", x);
    const char *shifted = ONNX_OP(onnx, "Add", size, onnx_floats(onnx, &(float){1}, 1));
    const char *logarithm = ONNX_OP(onnx, "Log", shifted);
    return ONNX_OP(onnx, "Mul", ONNX_OP(onnx, "Sign", x), logarithm);
}

/* The fields with one id share an input, and those of one table share a lookup. */
static void add_single_fields(struct onnx *onnx, const struct setup *setup,
                              const struct onnx_table *tables, struct parts *parts)
{
    const struct features *features = setup->features;
    size_t count = 0;
    for (size_t field = 0; field < features->field_count; field++) {
        count += !field_is_list(features, field);
    }
    const char *ids = count == 0 ? NULL : onnx_input(onnx, "ids", "", ONNX_INT64, count);
    for (size_t t = 0; t < features->table_count; t++) {
        struct buffer columns = {0};
        int64_t column = 0;
        for (size_t field = 0; field < features->field_count; field++) {
            bool is_single = !field_is_list(features, field);
            if (is_single && features->fields[field].table == t) {
                buffer_append(&columns, &column, sizeof column);
                place_field(parts, setup, field);
            }
            column += is_single;
        }
        if (columns.size > 0 || columns.failed) {
            const char *rows =
                onnx_table_lookup(onnx, &tables[t], onnx_columns(onnx, ids, &columns));
            add_part(parts, ONNX_OP(onnx, "Flatten", rows));
        }
    }
}

static const char *pooled_list(struct onnx *onnx, const struct features *features, size_t field,
                               const struct onnx_table *table)
{
    const char *name = features->fields[field].name;
    const char *ids = onnx_input(onnx, name, ".ids", ONNX_INT64, ONNX_ANY);
    const char *values = onnx_input(onnx, name, ".values", ONNX_FLOAT, ONNX_ANY);
    const char *rows = onnx_table_lookup(onnx, table, ids);
    const char *scales = ONNX_OP(onnx, "Unsqueeze", values, ONNX_INTEGERS(onnx, 2));
    const char *sum = onnx_sum(onnx, ONNX_OP(onnx, "Mul", rows, scales), 1, false);
    if (!recipe_of(features)->rules[field].is_mean) {
        return sum;
    }
    /* Padding cannot be told from an entry whose value is 0, which counts. */
    const char *count = onnx_input(onnx, name, ".count", ONNX_FLOAT, 0);
    const char *divisor = ONNX_OP(onnx, "Max", count, onnx_floats(onnx, &(float){1}, 1));
    return ONNX_OP(onnx, "Div", sum, ONNX_OP(onnx, "Flatten", divisor));
}

enum status onnx_inputs_add(struct onnx *onnx, const struct setup *setup,
                            const struct onnx_table *tables, struct onnx_inputs *out,
                            struct error *err)
{
    const struct features *features = setup->features;
    out->field_starts = memory_aligned(features->field_count, sizeof *out->field_starts);
    if (out->field_starts == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    struct parts parts = {.columns = features->dense_count, .field_starts = out->field_starts};
    if (features->dense_count > 0) {
        add_part(&parts, dense_columns(onnx, setup));
    }
    add_single_fields(onnx, setup, tables, &parts);
    for (size_t field = 0; field < features->field_count; field++) {
        if (field_is_list(features, field)) {
            place_field(&parts, setup, field);
            add_part(&parts,
                     pooled_list(onnx, features, field, &tables[features->fields[field].table]));
        }
    }
    add_part(&parts, NULL);
    bool failed = parts.names.failed;
    out->matrix = failed ? NULL : onnx_concat(onnx, (const char *const *)(void *)parts.names.data);
    buffer_fini(&parts.names);
    return failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}
