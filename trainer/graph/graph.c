#include "trainer/graph/graph.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

void graph_finish(struct graph *graph)
{
    struct graph_variable *variables = (struct graph_variable *)graph->variables.data;
    for (size_t i = 0; i < graph->variables.size / sizeof *variables; i++) {
        variables[i].offset += variables[i].is_statistic ? graph->trained_floats : 0;
    }
    struct op *ops = (struct op *)graph->ops.data;
    for (size_t i = 0; i < graph_op_count(graph); i++) {
        ops[i].statistics += ops[i].kind == OP_NORM ? graph->trained_floats : 0;
    }
}

void graph_fini(struct graph *graph)
{
    struct graph_variable *variables = (struct graph_variable *)graph->variables.data;
    for (size_t i = 0; i < graph->variables.size / sizeof *variables; i++) {
        free(variables[i].name);
    }
    buffer_fini(&graph->variables);
    buffer_fini(&graph->ops);
    buffer_fini(&graph->frozen);
}

size_t graph_op_count(const struct graph *graph)
{
    return graph->ops.size / sizeof(struct op);
}

const struct op *graph_op(const struct graph *graph, size_t value)
{
    ASSERT(value < graph_op_count(graph));
    return (const struct op *)graph->ops.data + value;
}

size_t graph_columns(const struct graph *graph, size_t value)
{
    return graph->status == STATUS_OK ? graph_op(graph, value)->columns : 0;
}

static size_t append(struct graph *graph, struct op op)
{
    if (op.columns > GRAPH_COLUMNS_MAX) {
        GRAPH_REFUSE(graph, STATUS_INVALID, "a layer of %zu columns is too large; the limit is %d",
                     op.columns, GRAPH_COLUMNS_MAX);
    }
    size_t value = graph_op_count(graph);
    if (value == GRAPH_OPS_MAX) {
        GRAPH_REFUSE(graph, STATUS_INVALID, "the model has more than %d ops", GRAPH_OPS_MAX);
    }
    if (graph->status == STATUS_OK) {
        buffer_append(&graph->ops, &op, sizeof op);
    }
    if (graph->ops.failed) {
        GRAPH_REFUSE(graph, STATUS_NO_MEMORY, "out of memory");
    }
    return value;
}

size_t graph_dense(struct graph *graph)
{
    return graph_dense_run(graph, 0, graph->features->dense_count);
}

size_t graph_dense_run(struct graph *graph, size_t first, size_t count)
{
    struct op op = {.kind = OP_DENSE, .first_dense = first, .dense_count = count};
    op.first_column = features_dense_start(graph->features, first);
    op.columns = features_dense_start(graph->features, first + count) - op.first_column;
    return append(graph, op);
}

size_t graph_embed(struct graph *graph, size_t first_field, size_t field_count)
{
    const struct features *features = graph->features;
    struct op op = {.kind = OP_EMBED, .first_field = first_field, .field_count = field_count};
    for (size_t field = first_field; field < first_field + field_count; field++) {
        size_t dim = features->tables[features->fields[field].table].dim;
        if (dim == 0 || dim > GRAPH_COLUMNS_MAX) {
            GRAPH_REFUSE(graph, STATUS_INVALID,
                         "the dim of field %s is %zu, but must be from 1 to %d",
                         features->fields[field].name, dim, GRAPH_COLUMNS_MAX);
        }
        op.columns += dim;
    }
    return append(graph, op);
}

size_t graph_linear(struct graph *graph, size_t first_field, size_t field_count)
{
    struct op op = {
        .kind = OP_LINEAR, .columns = 1, .first_field = first_field, .field_count = field_count};
    return append(graph, op);
}

size_t graph_concat(struct graph *graph, size_t left, size_t right)
{
    struct op op = {.kind = OP_CONCAT, .inputs = {left, right}, .input_count = 2};
    op.columns = graph_columns(graph, left) + graph_columns(graph, right);
    return append(graph, op);
}

static size_t elementwise(struct graph *graph, enum op_kind kind, size_t left, size_t right)
{
    struct op op = {.kind = kind, .inputs = {left, right}, .input_count = 2};
    op.columns = graph_columns(graph, left);
    if (graph_columns(graph, right) != op.columns) {
        GRAPH_REFUSE(graph, STATUS_INVALID, "cannot %s %zu columns %s %zu",
                     kind == OP_ADD ? "add" : "multiply", graph_columns(graph, right),
                     kind == OP_ADD ? "to" : "by", op.columns);
    }
    return append(graph, op);
}

size_t graph_add(struct graph *graph, size_t left, size_t right)
{
    return elementwise(graph, OP_ADD, left, right);
}

size_t graph_multiply(struct graph *graph, size_t left, size_t right)
{
    return elementwise(graph, OP_MULTIPLY, left, right);
}

static size_t count_vectors(struct graph *graph, size_t input, size_t dim)
{
    size_t columns = graph_columns(graph, input);
    if (dim == 0 || columns % dim != 0) {
        GRAPH_REFUSE(graph, STATUS_INVALID, "cannot cut %zu columns into vectors of %zu", columns,
                     dim);
        return 0;
    }
    return columns / dim;
}

size_t graph_pairs(struct graph *graph, size_t input, size_t dim)
{
    count_vectors(graph, input, dim);
    struct op op = {.kind = OP_PAIRS, .inputs = {input}, .input_count = 1, .columns = 1};
    op.dim = dim;
    return append(graph, op);
}

size_t graph_dots(struct graph *graph, size_t input, size_t dim)
{
    size_t vectors = count_vectors(graph, input, dim);
    if (vectors < 2) {
        GRAPH_REFUSE(graph, STATUS_INVALID, "dot products need at least 2 vectors, not %zu",
                     vectors);
    }
    struct op op = {.kind = OP_DOTS, .inputs = {input}, .input_count = 1, .dim = dim};
    op.columns = vectors * (vectors - 1) / 2;
    return append(graph, op);
}

size_t graph_dropout(struct graph *graph, size_t input, float rate)
{
    ASSERT(rate >= 0 && rate < 1);
    struct op op = {.kind = OP_DROPOUT, .inputs = {input}, .input_count = 1, .rate = rate};
    op.columns = graph_columns(graph, input);
    return rate == 0 || op.columns == 0 ? input : append(graph, op);
}

/* Gives `variable` its name, LAYER.ROLEDETAIL, and the next free offset of its kind. */
static void add_variable(struct graph *graph, struct graph_variable variable, const char *layer,
                         const char *role, const char *detail)
{
    if (graph->variables.size / sizeof variable == GRAPH_VARIABLES_MAX) {
        GRAPH_REFUSE(graph, STATUS_INVALID, "the model has more than %d variables",
                     GRAPH_VARIABLES_MAX);
    }
    if (graph->status != STATUS_OK) {
        return;
    }
    size_t *used = variable.is_statistic ? &graph->statistic_floats : &graph->trained_floats;
    struct buffer name = {0};
    buffer_printf(&name, "%s.%s%s", layer, role, detail);
    variable.name = (char *)name.data;
    variable.offset = *used;
    if (!name.failed) {
        buffer_append(&graph->variables, &variable, sizeof variable);
    }
    if (name.failed || graph->variables.failed) {
        GRAPH_REFUSE(graph, STATUS_NO_MEMORY, "out of memory");
        buffer_fini(&name);
    }
    *used += variable.rows * variable.columns;
}

size_t graph_norm(struct graph *graph, size_t input, const char *name, bool relu)
{
    static const char *const parts[] = {"scale", "shift", "mean", "variance"};
    struct op op = {.kind = OP_NORM, .inputs = {input}, .input_count = 1, .relu = relu};
    op.columns = graph_columns(graph, input);
    if (op.columns == 0) {
        return input;
    }
    op.weights = graph->trained_floats;
    op.bias = op.weights + op.columns;
    op.statistics = graph->statistic_floats;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        struct graph_variable variable = {.rows = 1,
                                          .columns = op.columns,
                                          .init_center = i == 0 || i == 3 ? 1 : 0,
                                          .is_statistic = i >= 2};
        add_variable(graph, variable, name, "norm.", parts[i]);
    }
    return append(graph, op);
}

/* What the variables of one affine layer share. */
struct layer_variables {
    struct graph *graph;
    const struct graph_layer *layer;
    float init_range;
    size_t unnamed; /* How many are called NAME.weight so far. */
    bool *is_named; /* [fields, then dense columns]: a variable has that one's name already. */
};

static void add_rows(struct layer_variables *owner, const char *role, const char *detail,
                     size_t rows)
{
    struct graph_variable variable = {
        .rows = rows, .columns = owner->layer->columns, .init_range = owner->init_range};
    add_variable(owner->graph, variable, owner->layer->name, role, detail);
}

static void add_unnamed_rows(struct layer_variables *owner, size_t rows)
{
    char number[24] = "";
    if (owner->unnamed++ > 0) {
        snprintf(number, sizeof number, ".%zu", owner->unnamed);
    }
    add_rows(owner, "weight", number, rows);
}

/* A layer may read one field twice, and two variables must not share a name. */
static void add_named_rows(struct layer_variables *owner, size_t source, const char *role,
                           const char *name, size_t rows)
{
    if (owner->is_named[source]) {
        add_unnamed_rows(owner, rows);
    } else {
        add_rows(owner, role, name, rows);
    }
    owner->is_named[source] = true;
}

/* Adds the rows of the weights that read `value`, named for where its columns come from. Dropout
 * changes no name, so a job may turn it on or off and keep its checkpoint. */
static void add_weights(struct layer_variables *owner, size_t value)
{
    const struct features *features = owner->graph->features;
    if (graph_columns(owner->graph, value) == 0) {
        return;
    }
    const struct op *op = graph_op(owner->graph, value);
    if (op->kind == OP_CONCAT || op->kind == OP_DROPOUT) {
        for (size_t side = 0; side < op->input_count; side++) {
            add_weights(owner, op->inputs[side]);
        }
    } else if (op->kind == OP_DENSE) {
        for (size_t i = op->first_dense; i < op->first_dense + op->dense_count; i++) {
            add_named_rows(owner, features->field_count + i, "dense.", features->dense_names[i],
                           features_dense_inputs(features, i));
        }
    } else if (op->kind == OP_EMBED) {
        for (size_t i = op->first_field; i < op->first_field + op->field_count; i++) {
            const struct feature_field *field = &features->fields[i];
            add_named_rows(owner, i, "sparse.", field->name, features->tables[field->table].dim);
        }
    } else {
        add_unnamed_rows(owner, op->columns);
    }
}

size_t graph_affine(struct graph *graph, size_t input, const struct graph_layer *layer)
{
    if (layer->columns == 0) {
        GRAPH_REFUSE(graph, STATUS_INVALID, "layer %s has no columns", layer->name);
    }
    size_t fan_in = graph_columns(graph, input);
    struct op op = {.kind = OP_AFFINE, .inputs = {input}, .input_count = 1};
    op.columns = layer->columns;
    op.relu = layer->relu && !layer->batch_norm;
    /* Batch norm cancels a bias, whose gradient is then rounding noise that Adam would follow. */
    op.no_bias = layer->batch_norm;
    op.weights = graph->trained_floats;
    op.bias = op.weights + fan_in * op.columns;
    size_t value = append(graph, op);

    float init_range = layer->starts_at_zero || fan_in == 0 ? 0 : 1 / sqrtf((float)fan_in);
    size_t sources = graph->features->field_count + graph->features->dense_count;
    struct layer_variables owner = {graph, layer, init_range, 0, calloc(sources + 1, sizeof(bool))};
    if (owner.is_named == NULL) {
        GRAPH_REFUSE(graph, STATUS_NO_MEMORY, "out of memory");
        return value;
    }
    add_weights(&owner, input);
    if (!op.no_bias) {
        add_rows(&owner, "bias", "", 1);
    }
    free(owner.is_named);
    return layer->batch_norm ? graph_norm(graph, value, layer->name, layer->relu) : value;
}

/* The op whose bias is a term of the last value, or NULL. Readers come after what they read, so one
 * pass backward finds all terms. */
static const struct op *find_logit_bias(const struct graph *graph)
{
    bool is_term[GRAPH_OPS_MAX] = {false};
    is_term[graph_op_count(graph) - 1] = true;
    for (size_t value = graph_op_count(graph); value-- > 0;) {
        const struct op *op = graph_op(graph, value);
        if (!is_term[value] || op->columns != 1 || op->relu) {
            continue;
        }
        if (op->kind == OP_NORM || (op->kind == OP_AFFINE && !op->no_bias)) {
            return op;
        }
        bool passes_on = op->kind == OP_ADD || op->kind == OP_CONCAT || op->kind == OP_DROPOUT;
        for (size_t side = 0; passes_on && side < op->input_count; side++) {
            is_term[op->inputs[side]] = true;
        }
    }
    return NULL;
}

void graph_shift_logit(struct graph *graph, float amount)
{
    size_t logit = graph_op_count(graph) - 1;
    if (graph_columns(graph, logit) != 1) {
        return;
    }
    if (find_logit_bias(graph) == NULL) {
        struct graph_layer layer = {.name = LOGIT_BIAS_LAYER, .columns = 1};
        graph_add(graph, logit, graph_affine(graph, graph_dense_run(graph, 0, 0), &layer));
    }
    if (graph->status != STATUS_OK) {
        return;
    }
    size_t offset = find_logit_bias(graph)->bias;
    struct graph_variable *variables = (struct graph_variable *)graph->variables.data;
    for (size_t i = 0; i < graph->variables.size / sizeof *variables; i++) {
        if (!variables[i].is_statistic && variables[i].offset == offset) {
            variables[i].init_center += amount;
        }
    }
}
