#include "trainer/exchange/onnx_inputs.h"

#include "trainer/data/parse/recipe.h"
#include "trainer/model/onnx_signature.h"

#include <math.h>

/* The matrix so far. */
struct parts {
    struct buffer names; /* Of const char *. */
    size_t columns;
    const struct model_output *output;
    struct onnx_field *fields;
};

static bool takes_one_id(const struct model_output *output, size_t field)
{
    return onnx_takes_field(output, field) &&
           !recipe_field_is_list(recipe_of(output->graph->features), field);
}

static void add_part(struct parts *parts, const char *name)
{
    buffer_append(&parts->names, (const void *)&name, sizeof name);
}

static void place_field(struct parts *parts, const struct setup *setup, size_t field)
{
    size_t table = setup->features->fields[field].table;
    parts->fields[field].start = parts->columns;
    parts->fields[field].width = model_parameters(setup->model)->tables[table].width;
    parts->columns += parts->fields[field].width;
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
    const char *x = ONNX_OP(onnx, "Where", is_missing, onnx_float(onnx, 0), raw);
    if (setup->job->data.dense_transform == TRANSFORM_NONE) {
        return x;
    }
    const char *size = ONNX_OP(onnx, "Abs", x);
    const char *shifted = ONNX_OP(onnx, "Add", size, onnx_float(onnx, 1));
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
        count += takes_one_id(parts->output, field);
    }
    const char *ids = count == 0 ? NULL : onnx_input(onnx, "ids", "", ONNX_INT64, count);
    for (size_t t = 0; t < features->table_count; t++) {
        struct buffer columns = {0};
        int64_t column = 0;
        for (size_t field = 0; field < features->field_count; field++) {
            bool is_single = takes_one_id(parts->output, field);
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
    const char *within = ONNX_OP(onnx, "Min", size, onnx_float(onnx, 1));
    const char *beyond = ONNX_OP(onnx, "Log", ONNX_OP(onnx, "Max", size, onnx_float(onnx, 1)));
    const char *sum = ONNX_OP(onnx, "Add", within, beyond);
    return ONNX_OP(onnx, "Mul", ONNX_OP(onnx, "Sign", values), sum);
}

/* Sets the mask and the places for `tensor`, [rows][length][any], of which each row has
 * count[rows][1] entries, and the last max_length are kept. */
static void mask_entries(struct onnx *onnx, const char *tensor, const char *count,
                         size_t max_length, struct onnx_field *field)
{
    const char *shape = ONNX_OP(onnx, "Shape", onnx_slice(onnx, tensor, 0, 1));
    const char *ones =
        ONNX_OP(onnx, "Add", ONNX_OP(onnx, "ConstantOfShape", shape), onnx_float(onnx, 1));
    const char *axis =
        onnx_constant(onnx, &(struct onnx_tensor){.type = ONNX_INT64}, &(int64_t){1});
    const char *counts = ONNX_OP(onnx, "Unsqueeze", count, ONNX_INTEGERS(onnx, 2));
    field->from_end = ONNX_OP(onnx, "Sub", counts, ONNX_OP(onnx, "CumSum", ones, axis));
    const char *is_entry = ONNX_OP(onnx, "GreaterOrEqual", field->from_end, onnx_float(onnx, 0));
    const char *limit = onnx_float(onnx, max_length == 0 ? INFINITY : (float)max_length);
    const char *is_kept =
        ONNX_OP(onnx, "And", is_entry, ONNX_OP(onnx, "Less", field->from_end, limit));
    field->mask = onnx_cast(onnx, is_kept, ONNX_FLOAT);
}

/* One more place for each row of [rows][length][any], so that the length is not 0. */
static const char *padded(struct onnx *onnx, const char *tensor)
{
    return ONNX_OP(onnx, "Pad", tensor, ONNX_INTEGERS(onnx, 0, 0, 0, 0, 1, 0));
}

static const char *pooled_list(struct onnx *onnx, const struct parts *parts, size_t field,
                               const struct onnx_table *table)
{
    const struct features *features = parts->output->graph->features;
    const struct recipe *recipe = recipe_of(features);
    const struct feature_field *own = &features->fields[field];
    const char *ids = onnx_input(onnx, own->name, ".ids", ONNX_INT64, ONNX_ANY);
    const char *values = onnx_input(onnx, own->name, ".values", ONNX_FLOAT, ONNX_ANY);
    if (recipe->job->data.value_transform == VALUES_LOG) {
        values = compressed(onnx, values);
    }
    const char *rows = onnx_table_lookup(onnx, table, ids);
    const char *scales = ONNX_OP(onnx, "Unsqueeze", values, ONNX_INTEGERS(onnx, 2));
    const char *count = NULL;
    if (onnx_field_has_count(parts->output, field)) {
        count = onnx_input(onnx, own->name, ".count", ONNX_FLOAT, 0);
        count = ONNX_OP(onnx, "Unsqueeze", count, ONNX_INTEGERS(onnx, 1));
    }
    if (own->max_length > 0 || model_output_reads_entries(parts->output, field)) {
        rows = parts->fields[field].entries = padded(onnx, rows);
        mask_entries(onnx, rows, count, own->max_length, &parts->fields[field]);
        scales = ONNX_OP(onnx, "Mul", padded(onnx, scales), parts->fields[field].mask);
        count = onnx_sum(onnx, parts->fields[field].mask, 1, false);
    }
    const char *sum = onnx_sum(onnx, ONNX_OP(onnx, "Mul", rows, scales), 1, false);
    if (recipe->rules[field].pooling == POOLING_SUM) {
        return sum;
    }
    if (recipe->rules[field].pooling == POOLING_SQRT) {
        const char *squares = ONNX_OP(onnx, "Mul", scales, scales);
        const char *length =
            onnx_sum(onnx, ONNX_OP(onnx, "Min", squares, onnx_float(onnx, 1)), 1, false);
        const char *root = ONNX_OP(onnx, "Sqrt", ONNX_OP(onnx, "Max", length, onnx_float(onnx, 1)));
        return ONNX_OP(onnx, "Div", sum, root);
    }
    return ONNX_OP(onnx, "Div", sum, ONNX_OP(onnx, "Max", count, onnx_float(onnx, 1)));
}

/* A field with one id, as a list of one entry. */
static void list_single_field(struct onnx *onnx, const char *matrix, struct onnx_field *field)
{
    const char *row = onnx_slice(onnx, matrix, field->start, field->width);
    field->entries = ONNX_OP(onnx, "Unsqueeze", row, ONNX_INTEGERS(onnx, 1));
    mask_entries(onnx, field->entries,
                 onnx_constant(onnx, &(struct onnx_tensor){ONNX_FLOAT, 2, {1, 1}}, &(float){1}), 0,
                 field);
}

enum status onnx_inputs_add(struct onnx *onnx, const struct setup *setup,
                            const struct model_output *output, const struct onnx_table *tables,
                            struct onnx_inputs *out, struct error *err)
{
    const struct features *features = setup->features;
    out->fields = memory_aligned(features->field_count, sizeof *out->fields);
    if (out->fields == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    struct parts parts = {.output = output, .fields = out->fields};
    if (onnx_takes_dense(output)) {
        add_part(&parts, dense_columns(onnx, setup));
        parts.columns = features_dense_width(features);
    }
    add_single_fields(onnx, setup, tables, &parts);
    for (size_t field = 0; field < features->field_count; field++) {
        if (onnx_takes_field(output, field) && !takes_one_id(output, field)) {
            place_field(&parts, setup, field);
            add_part(&parts,
                     pooled_list(onnx, &parts, field, &tables[features->fields[field].table]));
        }
    }
    add_part(&parts, NULL);
    bool failed = parts.names.failed;
    out->matrix = failed ? "" : onnx_concat(onnx, (const char *const *)(void *)parts.names.data);
    buffer_fini(&parts.names);
    for (size_t field = 0; field < features->field_count; field++) {
        if (takes_one_id(output, field) && model_output_reads_entries(output, field)) {
            list_single_field(onnx, out->matrix, &out->fields[field]);
        }
    }
    return failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}
