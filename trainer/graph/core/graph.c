#include "trainer/graph/core/graph.h"

#include "trainer/graph/core/op_type.h"

#include <stdlib.h>
#include <string.h>

void graph_finish(struct graph *graph)
{
    struct graph_variable *variables = (struct graph_variable *)graph->variables.data;
    for (size_t i = 0; i < graph->variables.size / sizeof *variables; i++) {
        variables[i].offset += variables[i].is_statistic ? graph->trained_floats : 0;
    }
    struct op *ops = (struct op *)graph->ops.data;
    for (size_t i = 0; i < graph_op_count(graph); i++) {
        ops[i].statistics += graph->trained_floats;
    }
}

void graph_fini(struct graph *graph)
{
    struct graph_variable *variables = (struct graph_variable *)graph->variables.data;
    for (size_t i = 0; i < graph->variables.size / sizeof *variables; i++) {
        free(variables[i].name);
    }
    struct graph_output *outputs = (struct graph_output *)graph->outputs.data;
    for (size_t i = 0; i < graph->outputs.size / sizeof *outputs; i++) {
        free(outputs[i].name);
    }
    buffer_fini(&graph->variables);
    buffer_fini(&graph->ops);
    buffer_fini(&graph->shifts);
    buffer_fini(&graph->outputs);
    buffer_fini(&graph->frozen);
}

size_t graph_op_count(const struct graph *graph)
{
    return graph->ops.size / sizeof(struct op);
}

const struct op *graph_op(const struct graph *graph, size_t value)
{
    static const struct op none;
    if (graph->status != STATUS_OK) {
        return &none;
    }
    ASSERT(value < graph_op_count(graph));
    return (const struct op *)graph->ops.data + value;
}

size_t graph_columns(const struct graph *graph, size_t value)
{
    return graph_op(graph, value)->columns;
}

static const char *rows_name(const struct graph *graph, size_t entries_of)
{
    return entries_of == 0 ? "the batch" : graph->features->fields[entries_of - 1].name;
}

size_t graph_append(struct graph *graph, struct op op)
{
    for (size_t side = 0; !op.type->changes_rows && side < op.input_count; side++) {
        size_t entries_of = graph_op(graph, op.inputs[side])->entries_of;
        if (side > 0 && entries_of != op.entries_of) {
            GRAPH_REFUSE(graph, STATUS_INVALID,
                         "its inputs have rows of %.200s and of %.200s; pool the entries first",
                         rows_name(graph, op.entries_of), rows_name(graph, entries_of));
        }
        op.entries_of = entries_of;
    }
    if (op.columns > GRAPH_COLUMNS_MAX) {
        GRAPH_REFUSE(graph, STATUS_INVALID, "a layer of %zu columns is too large; the limit is %d",
                     op.columns, GRAPH_COLUMNS_MAX);
    }
    size_t value = graph_op_count(graph);
    if (value == GRAPH_OPS_MAX) {
        GRAPH_REFUSE(graph, STATUS_INVALID, "the model has more than %d ops", GRAPH_OPS_MAX);
    }
    if (graph->status == STATUS_OK) {
        op.head = op.type->is_loss ? graph->head_count++ : 0;
        buffer_append(&graph->ops, &op, sizeof op);
    }
    if (graph->ops.failed) {
        GRAPH_REFUSE(graph, STATUS_NO_MEMORY, "out of memory");
    }
    return value;
}

void graph_add_variable(struct graph *graph, struct graph_variable variable, const char *layer,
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
    ((struct op *)graph->ops.data)[graph_op_count(graph) - 1].variable_count++;
}

void graph_name(struct graph *graph, size_t value, const char *name)
{
    struct graph_output output = {strdup(name), value};
    if (output.name != NULL) {
        buffer_append(&graph->outputs, &output, sizeof output);
    }
    if (output.name == NULL || graph->outputs.failed) {
        GRAPH_REFUSE(graph, STATUS_NO_MEMORY, "out of memory");
        free(output.name);
    }
}

size_t graph_find(const struct graph *graph, const char *name)
{
    const struct graph_output *outputs = (const struct graph_output *)graph->outputs.data;
    for (size_t i = graph->outputs.size / sizeof *outputs; i-- > 0;) {
        if (strcmp(outputs[i].name, name) == 0) {
            return outputs[i].value;
        }
    }
    return NO_VALUE;
}

void graph_find_needed(const struct graph *graph, size_t value, bool *is_needed)
{
    size_t count = graph_op_count(graph);
    for (size_t index = 0; index < count; index++) {
        is_needed[index] =
            value == NO_VALUE ? graph_op(graph, index)->type->is_loss : index == value;
    }
    for (size_t index = count; index-- > 0;) {
        const struct op *op = graph_op(graph, index);
        for (size_t side = 0; is_needed[index] && side < op->input_count; side++) {
            is_needed[op->inputs[side]] = true;
        }
    }
}
