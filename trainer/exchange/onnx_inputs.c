#include "trainer/exchange/onnx_inputs.h"

#include "trainer/data/parse/recipe.h"

/* The matrix so far. */
struct parts {
    struct buffer names; /* Of const char *. */
    size_t columns;
    size_t *field_starts;
};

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

static const char *scalar(struct onnx *onnx, float value)
{
    return onnx_floats(onnx, &value, 1);
}

/* As number_encoding.h describes. */
static const char *encoded_numbers(struct onnx *onnx, const struct features *features,
                                   const char *raw)
{
    const struct number_encoding *encoding = &recipe_of(features)->numbers;
    size_t width = features_dense_width(features);
    struct buffer sources = {0};
    for (size_t column = 0; column < features->dense_count; column++) {
        for (size_t i = 0; i < features_dense_inputs(features, column); i++) {
            buffer_append(&sources, &(int64_t){(int64_t)column}, sizeof(int64_t));
        }
    }
    const char *x = onnx_columns(onnx, raw, &sources);
    const char *raised = ONNX_OP(onnx, "Max", x, onnx_floats(onnx, encoding->low, width));
    const char *clamped = ONNX_OP(onnx, "Min", raised, onnx_floats(onnx, encoding->high, width));
    const char *moved = ONNX_OP(onnx, "Sub", clamped, onnx_floats(onnx, encoding->zero, width));
    const char *ramps = ONNX_OP(onnx, "Mul", moved, onnx_floats(onnx, encoding->slope, width));
    const char *is_missing = ONNX_OP(onnx, "IsNaN", x);
    return ONNX_OP(onnx, "Where", is_missing, onnx_floats(onnx, encoding->missing, width), ramps);
}

static const char *dense_columns(struct onnx *onnx, const struct setup *setup)
{
    const char *raw = onnx_input(onnx, "dense", "", ONNX_FLOAT, setup->features->dense_count);
    if (setup->job->data.dense_transform == TRANSFORM_QUANTILE) {
        return encoded_numbers(onnx, setup->features, raw);
    }
    const char *is_missing = ONNX_OP(onnx, "IsNaN", raw);
    const char *x = ONNX_OP(onnx, "Where", is_missing, scalar(onnx, 0), raw);
    if (setup->job->data.dense_transform == TRANSFORM_NONE) {
        return x;
    }
    const char *size = ONNX_OP(onnx, "Abs", x);
    const char *shifted = ONNX_OP(onnx, "Add", size, scalar(onnx, 1));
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
        count += !recipe_field_is_list(recipe_of(features), field);
    }
    const char *ids = count == 0 ? NULL : onnx_input(onnx, "ids", "", ONNX_INT64, count);
    for (size_t t = 0; t < features->table_count; t++) {
        struct buffer columns = {0};
        int64_t column = 0;
        for (size_t field = 0; field < features->field_count; field++) {
            bool is_single = !recipe_field_is_list(recipe_of(features), field);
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

/* What lies within 1 and -1, plus the logarithm of what is beyond. */
static const char *compressed(struct onnx *onnx, const char *values)
{
    const char *size = ONNX_OP(onnx, "Abs", values);
    const char *within = ONNX_OP(onnx, "Min", size, scalar(onnx, 1));
    const char *beyond = ONNX_OP(onnx, "Log", ONNX_OP(onnx, "Max", size, scalar(onnx, 1)));
    const char *sum = ONNX_OP(onnx, "Add", within, beyond);
    return ONNX_OP(onnx, "Mul", ONNX_OP(onnx, "Sign", values), sum);
}

static const char *pooled_list(struct onnx *onnx, const struct features *features, size_t field,
                               const struct onnx_table *table)
{
    const struct recipe *recipe = recipe_of(features);
    const char *name = features->fields[field].name;
    const char *ids = onnx_input(onnx, name, ".ids", ONNX_INT64, ONNX_ANY);
    const char *values = onnx_input(onnx, name, ".values", ONNX_FLOAT, ONNX_ANY);
    if (recipe->job->data.value_transform == VALUES_LOG) {
        values = compressed(onnx, values);
    }
    const char *rows = onnx_table_lookup(onnx, table, ids);
    const char *scales = ONNX_OP(onnx, "Unsqueeze", values, ONNX_INTEGERS(onnx, 2));
    const char *sum = onnx_sum(onnx, ONNX_OP(onnx, "Mul", rows, scales), 1, false);
    if (recipe->rules[field].pooling == POOLING_SUM) {
        return sum;
    }
    if (recipe->rules[field].pooling == POOLING_SQRT) {
        const char *squares = ONNX_OP(onnx, "Mul", values, values);
        const char *length =
            onnx_sum(onnx, ONNX_OP(onnx, "Min", squares, scalar(onnx, 1)), 1, true);
        const char *root = ONNX_OP(onnx, "Sqrt", ONNX_OP(onnx, "Max", length, scalar(onnx, 1)));
        return ONNX_OP(onnx, "Div", sum, root);
    }
    /* Padding cannot be told from an entry whose value is 0, which counts. */
    const char *count = onnx_input(onnx, name, ".count", ONNX_FLOAT, 0);
    const char *divisor = ONNX_OP(onnx, "Max", count, scalar(onnx, 1));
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
    struct parts parts = {.columns = features_dense_width(features),
                          .field_starts = out->field_starts};
    if (features->dense_count > 0) {
        add_part(&parts, dense_columns(onnx, setup));
    }
    add_single_fields(onnx, setup, tables, &parts);
    for (size_t field = 0; field < features->field_count; field++) {
        if (recipe_field_is_list(recipe_of(features), field)) {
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
