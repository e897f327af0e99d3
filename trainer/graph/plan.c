/* Lowering has three passes: give each value and its gradient a view of the scope, emit each op's
 * forward calls in order, and emit each op's backward calls in reverse. L2, clipping and freezing
 * come last.
 */
#include "trainer/graph/plan.h"

#include <stdlib.h>

enum {
    LINE_FLOATS = CACHE_LINE_BYTES / sizeof(float)
};

/* What lowering knows about one op's value. */
struct value {
    struct view data;
    struct view gradient; /* Of the leading columns, up to the last that depends on a parameter. */
    size_t moments;       /* Of a norm: where the scope keeps the batch's means and variances. */
    size_t last_reader;
    bool in_place;     /* It lies inside the concatenation that is its last reader. */
    bool has_gradient; /* A call emitted so far writes the gradient, so the next must add to it. */
};

struct lowering {
    const struct graph *graph;
    struct value *values; /* One for each op. */
    size_t rows;
    const struct job_build_strategy *strategy;
    float statistic_share;
    struct plan *plan;
};

static size_t gradient_columns(const struct op *op, const struct value *values)
{
    const struct value *left = &values[op->inputs[0]];
    const struct value *right = &values[op->inputs[op->input_count > 1]];
    switch (op->kind) {
    case OP_DENSE:
        return 0;
    case OP_CONCAT:
        return right->gradient.columns > 0 ? left->data.columns + right->gradient.columns
                                           : left->gradient.columns;
    case OP_DROPOUT:
        return left->gradient.columns;
    case OP_ADD:
    case OP_MULTIPLY:
    case OP_PAIRS:
    case OP_DOTS:
        return left->gradient.columns + right->gradient.columns > 0 ? op->columns : 0;
    case OP_EMBED:
    case OP_LINEAR:
    case OP_AFFINE:
    case OP_NORM:
        break;
    }
    return op->columns;
}

/* Returns the offset of [rows][stride] more floats of the scope. */
static size_t reserve(struct plan *plan, size_t rows, size_t stride)
{
    size_t offset = plan->scope_floats;
    size_t floats;
    if (__builtin_mul_overflow(stride, rows, &floats) || floats > SIZE_MAX / 2 ||
        __builtin_add_overflow(offset, round_up(floats, LINE_FLOATS), &plan->scope_floats)) {
        plan->scope_floats = SIZE_MAX;
    }
    return offset;
}

static struct view allocate(struct lowering *lowering, size_t columns)
{
    struct plan *plan = lowering->plan;
    struct view view = {0, columns, columns};
    if (columns >= LINE_FLOATS) {
        /* An odd number of cache lines spreads a column over all of the cache's sets. */
        view.stride = round_up(columns, LINE_FLOATS) | LINE_FLOATS;
    }
    view.offset = reserve(plan, lowering->rows, view.stride);
    plan->columns_max = MAX_OF(plan->columns_max, columns);
    return view;
}

static struct view slice(struct view whole, size_t first_column, size_t columns)
{
    return columns == 0 ? (struct view){0}
                        : (struct view){whole.offset + first_column, columns, whole.stride};
}

/* Where the op's input number `side` starts in its value. */
static size_t first_column(const struct lowering *lowering, const struct op *op, size_t side)
{
    return op->kind == OP_CONCAT && side == 1 ? lowering->values[op->inputs[0]].data.columns : 0;
}

/* A concatenation costs nothing if its inputs are computed in place, and their gradients too.
 * Only a value's last reader may hold it: going backward that one writes the gradient first, and
 * the other readers add to it. */
static void place_inputs(struct lowering *lowering, size_t index)
{
    const struct op *op = graph_op(lowering->graph, index);
    const struct value *whole = &lowering->values[index];
    for (size_t side = 0; side < op->input_count; side++) {
        struct value *part = &lowering->values[op->inputs[side]];
        if (part->last_reader == index && op->inputs[0] != op->inputs[1]) {
            size_t column = first_column(lowering, op, side);
            part->data = slice(whole->data, column, part->data.columns);
            part->gradient = slice(whole->gradient, column, part->gradient.columns);
            part->in_place = true;
        }
    }
}

static void place_values(struct lowering *lowering)
{
    struct value *values = lowering->values;
    size_t count = graph_op_count(lowering->graph);
    for (size_t index = 0; index < count; index++) {
        const struct op *op = graph_op(lowering->graph, index);
        values[index].data.columns = op->columns;
        values[index].gradient.columns = gradient_columns(op, values);
        for (size_t side = 0; side < op->input_count; side++) {
            values[op->inputs[side]].last_reader = index;
        }
    }
    /* The loss always writes the logit's gradient. */
    values[count - 1].gradient.columns = 1;
    for (size_t index = count; index-- > 0;) {
        if (!values[index].in_place) {
            values[index].data = allocate(lowering, values[index].data.columns);
            values[index].gradient = allocate(lowering, values[index].gradient.columns);
        }
        const struct op *op = graph_op(lowering->graph, index);
        if (op->kind == OP_CONCAT && lowering->strategy->reuse_buffers) {
            place_inputs(lowering, index);
        } else if (op->kind == OP_NORM) {
            values[index].moments = reserve(lowering->plan, 2, op->columns);
        }
    }
}

static bool holds(const struct value *input, size_t reader)
{
    return input->in_place && input->last_reader == reader;
}

static void emit(struct buffer *calls, struct kernel_call call)
{
    buffer_append(calls, &call, sizeof call);
}

/* An op that goes element by element takes one kernel for both ways, with a call for each input. */
static const struct {
    enum kernel forward, backward;
    bool is_elementwise;
} op_kernels[] = {
    [OP_DENSE] = {.forward = KERNEL_READ_DENSE},
    [OP_EMBED] = {KERNEL_EMBED, KERNEL_EMBED_BACKWARD, false},
    [OP_LINEAR] = {KERNEL_LINEAR, KERNEL_LINEAR_BACKWARD, false},
    [OP_PAIRS] = {KERNEL_PAIRS, KERNEL_PAIRS_BACKWARD, false},
    [OP_AFFINE] = {KERNEL_AFFINE, KERNEL_AFFINE_BACKWARD, false},
    [OP_DOTS] = {KERNEL_DOTS, KERNEL_DOTS_BACKWARD, false},
    [OP_NORM] = {KERNEL_NORM, KERNEL_NORM_BACKWARD, false},
    [OP_CONCAT] = {KERNEL_COPY, KERNEL_COPY, true},
    [OP_ADD] = {KERNEL_COPY, KERNEL_COPY, true},
    [OP_MULTIPLY] = {KERNEL_MULTIPLY, KERNEL_MULTIPLY, true},
    [OP_DROPOUT] = {KERNEL_DROPOUT, KERNEL_DROPOUT, true},
};

static struct kernel_call call_of(const struct lowering *lowering, size_t index, enum kernel kernel)
{
    const struct op *op = graph_op(lowering->graph, index);
    struct kernel_call call = {.kernel = kernel,
                               .op = index,
                               .y = lowering->values[index].data,
                               .dy = lowering->values[index].gradient,
                               .first_field = op->first_field,
                               .field_count = op->field_count,
                               .first_column = op->first_column,
                               .dim = op->dim,
                               .weights = op->weights,
                               .bias = op->bias,
                               .statistics = op->statistics,
                               .moments = lowering->values[index].moments,
                               .amount = op->kind == OP_NORM ? lowering->statistic_share : op->rate,
                               .no_bias = op->no_bias,
                               .relu = op->relu && lowering->strategy->fuse_ops};
    if (op->input_count > 0) {
        const struct value *input = &lowering->values[op->inputs[0]];
        call.x = input->data;
        call.dx = input->gradient;
        call.accumulate = input->has_gradient;
    }
    if (op->kind == OP_MULTIPLY) {
        call.factor = lowering->values[op->inputs[1]].data;
    }
    return call;
}

static void emit_forward(const struct lowering *lowering, size_t index, struct buffer *calls)
{
    const struct op *op = graph_op(lowering->graph, index);
    bool drops_nothing = op->kind == OP_DROPOUT && calls == &lowering->plan->predict;
    if (op->kind != OP_ADD && op->kind != OP_CONCAT && !drops_nothing) {
        emit(calls, call_of(lowering, index, op_kernels[op->kind].forward));
        if (op->relu && !lowering->strategy->fuse_ops) {
            emit(calls, call_of(lowering, index, KERNEL_RELU));
        }
        return;
    }
    for (size_t side = 0; side < op->input_count; side++) {
        const struct value *input = &lowering->values[op->inputs[side]];
        if (!holds(input, index)) {
            struct view to = slice(lowering->values[index].data, first_column(lowering, op, side),
                                   input->data.columns);
            emit(calls, (struct kernel_call){.kernel = KERNEL_COPY,
                                             .op = index,
                                             .x = input->data,
                                             .y = to,
                                             .accumulate = op->kind == OP_ADD && side > 0});
        }
    }
}

static void emit_backward(struct lowering *lowering, size_t index, struct buffer *calls)
{
    const struct op *op = graph_op(lowering->graph, index);
    const struct value *value = &lowering->values[index];
    if (!value->has_gradient || value->gradient.columns == 0 || op->kind == OP_DENSE) {
        return;
    }
    bool is_elementwise = op_kernels[op->kind].is_elementwise;
    if (op->relu && !lowering->strategy->fuse_ops) {
        emit(calls, call_of(lowering, index, KERNEL_RELU_BACKWARD));
    }
    if (!is_elementwise) {
        emit(calls, call_of(lowering, index, op_kernels[op->kind].backward));
    }
    for (size_t side = 0; side < op->input_count; side++) {
        struct value *input = &lowering->values[op->inputs[side]];
        if (is_elementwise && !holds(input, index) && input->gradient.columns > 0) {
            struct view from =
                slice(value->gradient, first_column(lowering, op, side), input->gradient.columns);
            size_t other = op->inputs[op->input_count - 1 - side];
            emit(calls, (struct kernel_call){.kernel = op_kernels[op->kind].backward,
                                             .op = index,
                                             .x = from,
                                             .y = input->gradient,
                                             .factor = lowering->values[other].data,
                                             .amount = op->rate,
                                             .accumulate = input->has_gradient});
        }
        input->has_gradient = true;
    }
}

/* The loss's op number stands for the whole model. */
static void emit_adjustments(const struct lowering *lowering, const struct job *job)
{
    const struct graph *graph = lowering->graph;
    struct plan *plan = lowering->plan;
    size_t count = graph_op_count(graph);
    for (size_t index = 0; index < count && job->model.dense_l2 > 0; index++) {
        const struct op *op = graph_op(graph, index);
        if (op->kind == OP_AFFINE && lowering->values[index].has_gradient) {
            emit(&plan->train, (struct kernel_call){.kernel = KERNEL_DECAY,
                                                    .op = index,
                                                    .weights = op->weights,
                                                    .floats = op->bias - op->weights,
                                                    .amount = (float)job->model.dense_l2});
        }
    }
    if (job->model.sparse_l2 > 0) {
        emit(&plan->train, (struct kernel_call){.kernel = KERNEL_DECAY_ROWS,
                                                .op = count,
                                                .amount = (float)job->model.sparse_l2});
    }
    if (job->train.clip_norm > 0) {
        emit(&plan->train, (struct kernel_call){.kernel = KERNEL_CLIP,
                                                .op = count,
                                                .floats = graph->trained_floats,
                                                .amount = (float)job->train.clip_norm});
    }
    const struct frozen_field *frozen = (const void *)graph->frozen.data;
    for (size_t i = 0; i < graph->frozen.size / sizeof *frozen; i++) {
        emit(&plan->train, (struct kernel_call){.kernel = KERNEL_FREEZE,
                                                .op = count,
                                                .first_field = frozen[i].field,
                                                .dim = frozen[i].dim});
    }
    plan->adjusts_gradient = job->model.dense_l2 > 0 || job->train.clip_norm > 0;
}

/* Workers that do not wait for each other all correct the same stale statistic. If each took a
 * whole step, more than 15 of them would make it swing ever wider. */
static float statistic_share(const struct job *job, size_t places)
{
    size_t trainers = job->train.mode == TRAIN_ASYNC ? MAX_OF(job->cluster.trainers, 1) : 1;
    return job->train.mode == TRAIN_SYNC ? 1 : 1 / (float)(places * trainers);
}

enum status plan_init(struct plan *plan, const struct graph *graph, const struct job *job,
                      size_t places, size_t rows, struct error *err)
{
    *plan = (struct plan){0};
    size_t count = graph_op_count(graph);
    struct lowering lowering = {.graph = graph,
                                .values = calloc(count, sizeof(struct value)),
                                .rows = rows,
                                .strategy = &job->train.build_strategy,
                                .statistic_share = statistic_share(job, places),
                                .plan = plan};
    if (lowering.values == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    place_values(&lowering);
    for (size_t index = 0; index < count; index++) {
        emit_forward(&lowering, index, &plan->predict);
        emit_forward(&lowering, index, &plan->train);
    }

    struct value *logit = &lowering.values[count - 1];
    struct kernel_call score = {.kernel = KERNEL_SCORE,
                                .op = count,
                                .x = logit->data,
                                .y = allocate(&lowering, 1),
                                .dx = logit->gradient,
                                .regression = job->model.task == TASK_REGRESSION};
    emit(&plan->predict, score);
    score.kernel = KERNEL_LOSS;
    emit(&plan->train, score);
    logit->has_gradient = true;

    for (size_t index = count; index-- > 0;) {
        emit_backward(&lowering, index, &plan->train);
    }
    emit_adjustments(&lowering, job);
    free(lowering.values);
    return plan->predict.failed || plan->train.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

void plan_fini(struct plan *plan)
{
    buffer_fini(&plan->predict);
    buffer_fini(&plan->train);
}
