/* A fully connected layer, and the names of its variables. */
#include "trainer/graph/core/lowering.h"
#include "trainer/graph/core/onnx_translation.h"
#include "trainer/graph/ops/ops.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static const char *affine_to_onnx(const struct onnx_translation *translation, const struct op *op)
{
    struct onnx *onnx = translation->onnx;
    const char *x = onnx_op_input(translation, op, 0);
    const char *y;
    if (x == NULL) {
        const char *shape = ONNX_INTEGERS(onnx, 1, (int64_t)op->columns);
        y = ONNX_OP(onnx, "Expand", onnx_zeros(translation), shape);
    } else {
        size_t fan_in = graph_columns(translation->graph, op->inputs[0]);
        struct onnx_tensor weights = {ONNX_FLOAT, 2, {fan_in, op->columns}};
        y = ONNX_OP(onnx, "MatMul", x,
                    onnx_constant(onnx, &weights, translation->dense + op->weights));
    }
    return op->no_bias
               ? y
               : ONNX_OP(onnx, "Add", y, onnx_parameters(translation, op->bias, op->columns));
}

const struct op_type op_affine = {.name = "affine",
                                  .columns = COLUMNS_OF_LAYER,
                                  .forward = KERNEL_AFFINE,
                                  .backward = KERNEL_AFFINE_BACKWARD,
                                  .to_onnx = affine_to_onnx};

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
    graph_add_variable(owner->graph, variable, owner->layer->name, role, detail);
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
    if (op->type == &op_concat || op->type == &op_dropout) {
        for (size_t side = 0; side < op->input_count; side++) {
            add_weights(owner, op->inputs[side]);
        }
    } else if (op->type == &op_dense) {
        for (size_t i = op->first_dense; i < op->first_dense + op->dense_count; i++) {
            add_named_rows(owner, features->field_count + i, "dense.", features->dense_names[i],
                           features_dense_inputs(features, i));
        }
    } else if (op->is_embedding) {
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
    struct op op = {.type = &op_affine, .inputs = {input}, .input_count = 1};
    op.columns = layer->columns;
    op.relu = layer->relu && !layer->batch_norm;
    /* Batch norm cancels a bias, whose gradient is then rounding noise that Adam would follow. */
    op.no_bias = layer->no_bias || layer->batch_norm;
    op.weights = graph->trained_floats;
    op.bias = op.weights + fan_in * op.columns;
    size_t value = graph_append(graph, op);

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
    if (layer->batch_norm) {
        value = graph_norm(graph, value, layer->name, layer->relu);
    }
    graph_name(graph, value, layer->name);
    return value;
}
