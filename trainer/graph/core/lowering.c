#include "trainer/graph/core/lowering.h"

struct kernel_call lowering_call(const struct lowering *lowering, size_t value, enum kernel kernel)
{
    const struct op *op = graph_op(lowering->graph, value);
    const struct lowered_value *own = &lowering->values[value];
    struct kernel_call call = {.kernel = kernel,
                               .op = value,
                               .y = own->data,
                               .dy = own->gradient,
                               .saved = own->saved,
                               .moments = own->moments,
                               .first_field = op->first_field,
                               .field_count = op->field_count,
                               .first_column = op->first_column,
                               .dim = op->dim,
                               .head = op->head,
                               .weights = op->weights,
                               .bias = op->bias,
                               .statistics = op->statistics,
                               .amount = op->amount,
                               .epsilon = op->epsilon,
                               .no_bias = op->no_bias,
                               .relu = op->relu && lowering->fuse_ops,
                               .centers = op->centers};
    if (op->input_count > 0) {
        const struct lowered_value *input = &lowering->values[op->inputs[0]];
        call.x = input->data;
        call.dx = input->gradient;
        call.accumulate = input->has_gradient;
    }
    if (op->input_count > 1) {
        call.factor = lowering->values[op->inputs[1]].data;
        call.dfactor = lowering->values[op->inputs[1]].gradient;
    }
    return call;
}

void lowering_emit(struct lowering *lowering, struct kernel_call call)
{
    buffer_append(lowering->calls, &call, sizeof call);
}

void lowering_emit_reversed(struct lowering *lowering, size_t value)
{
    const struct op *op = graph_op(lowering->graph, value);
    struct kernel_call call = lowering_call(lowering, value, op->type->backward);
    call.x = call.dy;
    call.y = call.dx;
    lowering_emit(lowering, call);
}

struct view view_slice(struct view whole, size_t first_column, size_t columns)
{
    struct view part = whole;
    part.offset += first_column;
    part.columns = columns;
    return columns == 0 ? (struct view){.entries_of = whole.entries_of} : part;
}
