/* Lowering has three passes: give each value and its gradient a view of the scope, emit each op's
 * forward calls in order, and emit each op's backward calls in reverse. L2, clipping and freezing
 * come last. Ops that the output does not need are left out. */
#include "trainer/graph/plan.h"

#include "trainer/graph/core/lowering.h"
#include "trainer/graph/ops/ops.h"

#include <stdlib.h>

enum {
    LINE_FLOATS = CACHE_LINE_BYTES / sizeof(float)
};

struct planning {
    struct plan *plan;
    struct lowering lowering;
    const bool *is_needed;
    struct plan_size size;
    bool reuse_buffers;
};

static size_t gradient_columns(const struct op *op, const struct lowered_value *values)
{
    const struct lowered_value *left = &values[op->inputs[0]];
    size_t right = op->input_count > 1 ? values[op->inputs[1]].gradient.columns : 0;
    switch (op->type->gradient) {
    case GRADIENT_NONE:
        return 0;
    case GRADIENT_JOINED:
        return right > 0 ? left->data.columns + right : left->gradient.columns;
    case GRADIENT_IF_INPUTS:
        return left->gradient.columns + right > 0 ? op->columns : 0;
    case GRADIENT_ALL:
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

static struct view allocate(struct planning *planning, const struct op *op, size_t columns)
{
    struct plan *plan = planning->plan;
    struct view view = {.columns = columns, .stride = columns, .entries_of = op->entries_of};
    plan->columns_max = MAX_OF(plan->columns_max, columns);
    if (op->entries_of != 0) {
        /* Entries are many, so the caches gain more from their being packed. */
        view.region = plan->entry_floats[op->entries_of - 1];
        plan->entry_floats[op->entries_of - 1] += columns;
        plan->has_entries = true;
        return view;
    }
    if (columns >= LINE_FLOATS) {
        /* An odd number of cache lines spreads a column over all of the cache's sets. */
        view.stride = round_up(columns, LINE_FLOATS) | LINE_FLOATS;
    }
    view.offset = reserve(plan, planning->size.rows, view.stride);
    return view;
}

/* A concatenation costs nothing if its inputs are computed in place, and their gradients too.
 * Only a value's last reader may hold it: going backward that one writes the gradient first, and
 * the other readers add to it. */
static void place_inputs(struct lowered_value *values, const struct op *op, size_t index)
{
    size_t column = 0;
    for (size_t side = 0; side < op->input_count; side++) {
        struct lowered_value *part = &values[op->inputs[side]];
        if (part->last_reader == index && op->inputs[0] != op->inputs[1]) {
            part->data = view_slice(values[index].data, column, part->data.columns);
            part->gradient = view_slice(values[index].gradient, column, part->gradient.columns);
            part->in_place = true;
        }
        column += part->data.columns;
    }
}

static void measure_values(struct planning *planning)
{
    const struct graph *graph = planning->lowering.graph;
    struct lowered_value *values = planning->lowering.values;
    for (size_t index = 0; index < graph_op_count(graph); index++) {
        const struct op *op = graph_op(graph, index);
        values[index].data.columns = op->columns;
        for (size_t side = 0; planning->is_needed[index] && side < op->input_count; side++) {
            struct lowered_value *input = &values[op->inputs[side]];
            input->last_reader = index;
            if (op->type->adds_gradients) {
                input->gradient.columns = input->data.columns;
            }
        }
    }
    for (size_t index = 0; index < graph_op_count(graph); index++) {
        size_t columns = gradient_columns(graph_op(graph, index), values);
        values[index].gradient.columns = MAX_OF(values[index].gradient.columns, columns);
    }
}

static void place_values(struct planning *planning)
{
    const struct graph *graph = planning->lowering.graph;
    for (size_t index = graph_op_count(graph); index-- > 0;) {
        const struct op *op = graph_op(graph, index);
        struct lowered_value *value = &planning->lowering.values[index];
        if (!planning->is_needed[index]) {
            continue;
        }
        if (!value->in_place) {
            value->data = allocate(planning, op, value->data.columns);
            value->gradient = allocate(planning, op, value->gradient.columns);
        }
        value->saved = allocate(planning, op, op->saved_columns);
        value->moments = reserve(planning->plan, planning->size.slices, op->saved_floats);
        if (op->type == &op_concat && planning->reuse_buffers) {
            place_inputs(planning->lowering.values, op, index);
        }
    }
}

static void emit_forward(struct planning *planning, struct buffer *calls, bool training)
{
    struct lowering *lowering = &planning->lowering;
    lowering->calls = calls;
    lowering->training = training;
    for (size_t index = 0; index < graph_op_count(lowering->graph); index++) {
        const struct op *op = graph_op(lowering->graph, index);
        if (!planning->is_needed[index] || (training && op->type->is_loss)) {
            continue;
        }
        if (op->type->emit_forward != NULL) {
            op->type->emit_forward(lowering, index);
        } else {
            lowering_emit(lowering, lowering_call(lowering, index, op->type->forward));
        }
        if (op->relu && !lowering->fuse_ops) {
            lowering_emit(lowering, lowering_call(lowering, index, KERNEL_RELU));
        }
    }
}

static void emit_backward(struct lowering *lowering, size_t index)
{
    const struct op *op = graph_op(lowering->graph, index);
    const struct lowered_value *value = &lowering->values[index];
    if (!op->type->is_loss && (!value->has_gradient || value->gradient.columns == 0)) {
        return;
    }
    for (size_t side = 0; op->type->adds_gradients && side < op->input_count; side++) {
        struct lowered_value *input = &lowering->values[op->inputs[side]];
        if (!input->has_gradient) {
            lowering_emit(lowering, (struct kernel_call){
                                        .kernel = KERNEL_ZERO, .op = index, .y = input->gradient});
        }
        input->has_gradient = true;
    }
    if (op->relu && !lowering->fuse_ops) {
        lowering_emit(lowering, lowering_call(lowering, index, KERNEL_RELU_BACKWARD));
    }
    if (op->type->emit_backward != NULL) {
        op->type->emit_backward(lowering, index);
    } else if (op->type->backward != KERNEL_NONE) {
        lowering_emit(lowering, lowering_call(lowering, index, op->type->backward));
    }
    for (size_t side = 0; side < op->input_count; side++) {
        lowering->values[op->inputs[side]].has_gradient = true;
    }
}

/* The count of ops stands for the whole model. */
static void emit_adjustments(struct lowering *lowering, const struct job *job)
{
    const struct graph *graph = lowering->graph;
    size_t count = graph_op_count(graph);
    for (size_t index = 0; index < count && job->model.dense_l2 > 0; index++) {
        const struct op *op = graph_op(graph, index);
        if (op->type == &op_affine && lowering->values[index].has_gradient) {
            lowering_emit(lowering, (struct kernel_call){.kernel = KERNEL_DECAY,
                                                         .op = index,
                                                         .weights = op->weights,
                                                         .floats = op->bias - op->weights,
                                                         .amount = (float)job->model.dense_l2});
        }
    }
    if (job->model.sparse_l2 > 0) {
        lowering_emit(lowering, (struct kernel_call){.kernel = KERNEL_DECAY_ROWS,
                                                     .op = count,
                                                     .amount = (float)job->model.sparse_l2});
    }
    if (job->train.clip_norm > 0) {
        lowering_emit(lowering, (struct kernel_call){.kernel = KERNEL_CLIP,
                                                     .op = count,
                                                     .floats = graph->trained_floats,
                                                     .amount = (float)job->train.clip_norm});
    }
    const struct frozen_field *frozen = (const void *)graph->frozen.data;
    for (size_t i = 0; i < graph->frozen.size / sizeof *frozen; i++) {
        lowering_emit(lowering, (struct kernel_call){.kernel = KERNEL_FREEZE,
                                                     .op = count,
                                                     .first_field = frozen[i].field,
                                                     .dim = frozen[i].dim});
    }
    if (graph->features->item_field != NULL) {
        lowering_emit(lowering, (struct kernel_call){.kernel = KERNEL_COUNT,
                                                     .op = count,
                                                     .first_field = graph->features->field_count});
    }
}

/* Workers that do not wait for each other all correct the same stale statistic. If each took a
 * whole step, more than 15 of them would make it swing ever wider. */
static float statistic_share(const struct job *job, size_t places)
{
    size_t trainers = job->train.mode == TRAIN_ASYNC ? MAX_OF(job->cluster.trainers, 1) : 1;
    return job->train.mode == TRAIN_SYNC ? 1 : 1 / (float)(places * trainers);
}

enum status plan_init(struct plan *plan, const struct model_output *output, const struct job *job,
                      struct plan_size size, struct error *err)
{
    const struct graph *graph = output->graph;
    size_t count = graph_op_count(graph);
    *plan = (struct plan){.entry_floats = calloc(graph->features->field_count + 1, sizeof(size_t))};
    struct planning planning = {
        .plan = plan,
        .lowering = {.graph = graph,
                     .values = calloc(count, sizeof(struct lowered_value)),
                     .fuse_ops = job->train.build_strategy.fuse_ops,
                     .statistic_share = statistic_share(job, size.places),
                     .row_share = 1 / (float)MAX_OF(job->train.batch_size, 1)},
        .is_needed = output->is_needed,
        .size = size,
        .reuse_buffers = job->train.build_strategy.reuse_buffers};
    struct lowering *lowering = &planning.lowering;
    if (lowering->values == NULL || plan->entry_floats == NULL) {
        free(lowering->values);
        return FAIL_NO_MEMORY(err);
    }
    measure_values(&planning);
    place_values(&planning);
    emit_forward(&planning, &plan->predict, false);
    if (output->value != NO_VALUE) {
        lowering_emit(lowering, lowering_call(lowering, output->value, KERNEL_OUTPUT));
    } else {
        emit_forward(&planning, &plan->train, true);
        for (size_t index = count; index-- > 0;) {
            emit_backward(lowering, index);
        }
        emit_adjustments(lowering, job);
    }
    free(lowering->values);
    return plan->predict.failed || plan->train.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

void plan_fini(struct plan *plan)
{
    buffer_fini(&plan->predict);
    buffer_fini(&plan->train);
    free(plan->entry_floats);
    plan->entry_floats = NULL;
}
