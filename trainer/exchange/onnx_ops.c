#include "trainer/exchange/onnx_ops.h"

#include "trainer/device/kernel_call.h"
#include "trainer/graph/graph.h"
#include "trainer/graph/scaled_batch.h"

#include <math.h>
#include <stdlib.h>

struct translation {
    struct onnx *onnx;
    const struct graph *graph;
    const struct model_table *tables;
    const struct onnx_inputs *inputs;
    const float *dense;
    const char **values; /* For each op. NULL if it has no columns: runtimes differ over those. */
};

static void add_run(struct buffer *columns, size_t first, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        buffer_append(columns, &(int64_t){(int64_t)(first + i)}, sizeof(int64_t));
    }
}

/* [rows][1] */
static const char *zeros(const struct translation *translation)
{
    struct onnx *onnx = translation->onnx;
    const char *column = onnx_gather(onnx, translation->inputs->matrix, 1, ONNX_INTEGERS(onnx, 0));
    return ONNX_OP(onnx, "ConstantOfShape", ONNX_OP(onnx, "Shape", column));
}

/* The columns of the inputs that a dense, embed or linear op reads. */
static const char *input_columns(const struct translation *translation, const struct op *op)
{
    struct buffer columns = {0};
    if (op->kind == OP_DENSE) {
        add_run(&columns, op->first_column, op->columns);
    }
    for (size_t field = op->first_field; field < op->first_field + op->field_count; field++) {
        size_t start = translation->inputs->field_starts[field];
        size_t table = translation->graph->features->fields[field].table;
        size_t dim = translation->tables[table].random_width;
        bool is_linear = op->kind == OP_LINEAR;
        add_run(&columns, is_linear ? start + dim : start, is_linear ? 1 : dim);
    }
    return onnx_columns(translation->onnx, translation->inputs->matrix, &columns);
}

static size_t input_width(const struct translation *translation, const struct op *op)
{
    return graph_op(translation->graph, op->inputs[0])->columns;
}

/* [rows][vectors][dim] */
static const char *vectors(const struct translation *translation, const struct op *op)
{
    struct onnx *onnx = translation->onnx;
    int64_t count = (int64_t)(input_width(translation, op) / op->dim);
    return ONNX_OP(onnx, "Reshape", translation->values[op->inputs[0]],
                   ONNX_INTEGERS(onnx, 0, count, (int64_t)op->dim));
}

/* Half of (the square of the sum, less the sum of the squares). */
static const char *pairs(const struct translation *translation, const struct op *op)
{
    struct onnx *onnx = translation->onnx;
    const char *x = vectors(translation, op);
    const char *sum = onnx_sum(onnx, x, 1, false);
    const char *squares = onnx_sum(onnx, ONNX_OP(onnx, "Mul", x, x), 1, false);
    const char *difference = ONNX_OP(onnx, "Sub", ONNX_OP(onnx, "Mul", sum, sum), squares);
    const char *twice = onnx_sum(onnx, difference, 1, true);
    return ONNX_OP(onnx, "Mul", twice, onnx_floats(onnx, &(float){0.5F}, 1));
}

/* Of all the dot products, those below the diagonal. */
static const char *dots(const struct translation *translation, const struct op *op)
{
    struct onnx *onnx = translation->onnx;
    const char *x = vectors(translation, op);
    struct onnx_node transpose = {
        .op = "Transpose", .inputs = ONNX_INPUTS(x), .attributes = {{"perm", {0, 2, 1}, 3}}};
    const char *all = ONNX_OP(onnx, "MatMul", x, onnx_node(onnx, &transpose));
    size_t count = input_width(translation, op) / op->dim;
    struct buffer columns = {0};
    for (size_t i = 1; i < count; i++) {
        add_run(&columns, i * count, i);
    }
    return onnx_columns(onnx, ONNX_OP(onnx, "Flatten", all), &columns);
}

static const char *dense_vector(const struct translation *translation, size_t offset, size_t count)
{
    return onnx_floats(translation->onnx, translation->dense + offset, count);
}

static const char *affine(const struct translation *translation, const struct op *op)
{
    struct onnx *onnx = translation->onnx;
    const char *x = translation->values[op->inputs[0]];
    struct onnx_tensor weights = {ONNX_FLOAT, 2, {input_width(translation, op), op->columns}};
    const char *y;
    if (x == NULL) {
        const char *shape = ONNX_INTEGERS(onnx, 1, (int64_t)op->columns);
        y = ONNX_OP(onnx, "Expand", zeros(translation), shape);
    } else {
        y = ONNX_OP(onnx, "MatMul", x,
                    onnx_constant(onnx, &weights, translation->dense + op->weights));
    }
    return op->no_bias ? y
                       : ONNX_OP(onnx, "Add", y, dense_vector(translation, op->bias, op->columns));
}

static const char *norm(const struct translation *translation, const struct op *op)
{
    struct onnx *onnx = translation->onnx;
    const float *variance = translation->dense + op->statistics + op->columns;
    struct buffer factors = {0};
    for (size_t i = 0; i < op->columns; i++) {
        float factor =
            translation->dense[op->weights + i] / sqrtf(fmaxf(variance[i], 0) + NORM_EPSILON);
        buffer_append(&factors, &factor, sizeof factor);
    }
    const char *scale = onnx_floats(onnx, (const void *)factors.data, factors.size / sizeof(float));
    onnx->graph.failed |= factors.failed;
    buffer_fini(&factors);
    const char *mean = dense_vector(translation, op->statistics, op->columns);
    const char *shift = dense_vector(translation, op->bias, op->columns);
    const char *centered = ONNX_OP(onnx, "Sub", translation->values[op->inputs[0]], mean);
    return ONNX_OP(onnx, "Add", ONNX_OP(onnx, "Mul", centered, scale), shift);
}

/* All but the ReLU. */
static const char *translate(const struct translation *translation, const struct op *op)
{
    struct onnx *onnx = translation->onnx;
    const char *left = op->input_count > 0 ? translation->values[op->inputs[0]] : NULL;
    const char *right = op->input_count > 1 ? translation->values[op->inputs[1]] : NULL;
    switch (op->kind) {
    case OP_DENSE:
    case OP_EMBED:
        return input_columns(translation, op);
    case OP_LINEAR:
        return op->field_count == 0 ? zeros(translation)
                                    : onnx_sum(onnx, input_columns(translation, op), 1, true);
    case OP_CONCAT:
        return left == NULL ? right : onnx_concat(onnx, ONNX_INPUTS(left, right));
    case OP_ADD:
        return ONNX_OP(onnx, "Add", left, right);
    case OP_MULTIPLY:
        return ONNX_OP(onnx, "Mul", left, right);
    case OP_PAIRS:
        return left == NULL ? zeros(translation) : pairs(translation, op);
    case OP_DOTS:
        return dots(translation, op);
    case OP_AFFINE:
        return affine(translation, op);
    case OP_NORM:
        return norm(translation, op);
    case OP_DROPOUT:
        break;
    }
    return left;
}

enum status onnx_ops_add(struct onnx *onnx, const struct job *job, const struct model *model,
                         const float *dense, const struct onnx_inputs *inputs, struct error *err)
{
    const struct graph *graph = model_graph(model);
    const char **values = (const char **)calloc(graph_op_count(graph), sizeof *values);
    if (values == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    struct translation translation = {onnx,   graph, model_parameters(model)->tables,
                                      inputs, dense, values};
    const char *last = NULL;
    for (size_t i = 0; i < graph_op_count(graph); i++) {
        const struct op *op = graph_op(graph, i);
        if (op->columns > 0) {
            last = translate(&translation, op);
            values[i] = last = op->relu ? ONNX_OP(onnx, "Relu", last) : last;
        }
    }
    free((void *)values);
    const char *logit = ONNX_OP(onnx, "Squeeze", last, ONNX_INTEGERS(onnx, 1));
    if (label_is_scaled(&job->model)) {
        const char *scale = onnx_floats(onnx, &(float){(float)job->model.label_scale}, 1);
        const char *center = onnx_floats(onnx, &(float){(float)job->model.label_center}, 1);
        logit = ONNX_OP(onnx, "Add", ONNX_OP(onnx, "Mul", logit, scale), center);
    }
    const char *link = job->model.task == TASK_BINARY ? "Sigmoid" : "Identity";
    struct onnx_node score = {.op = link, .inputs = ONNX_INPUTS(logit), .output = "score"};
    onnx_output(onnx, onnx_node(onnx, &score));
    return STATUS_OK;
}
