#include "trainer/graph/model_output.h"

#include "trainer/graph/ops/ops.h"

#include <string.h>

static enum status fail_unknown(const struct graph *graph, const char *name, struct error *err)
{
    struct buffer names = {0};
    const struct graph_output *outputs = (const struct graph_output *)graph->outputs.data;
    for (size_t i = 0; i < graph->outputs.size / sizeof *outputs; i++) {
        bool is_last = i + 1 == graph->outputs.size / sizeof *outputs ||
                       strcmp(outputs[i].name, outputs[i + 1].name) != 0;
        if (is_last && graph_op(graph, outputs[i].value)->entries_of == 0) {
            buffer_printf(&names, "%s%s", names.size == 0 ? "" : ", ", outputs[i].name);
        }
    }
    error_set(err,
              "the model has no layer or embedded field called '%.200s'; its layers are: %.400s",
              name, buffer_text(&names));
    buffer_fini(&names);
    return STATUS_INVALID;
}

static enum status find_value(struct model_output *output, const struct model *model,
                              const char *name, struct error *err)
{
    const struct features *features = output->graph->features;
    output->value = graph_find(output->graph, name);
    for (size_t i = 0; output->value == NO_VALUE && i < features->field_count; i++) {
        const struct model_table *table =
            &model_parameters(model)->tables[features->fields[i].table];
        if (strcmp(features->fields[i].name, name) == 0 && table->random_width > 0) {
            output->graph = &output->field_graph;
            output->value = graph_embed(&output->field_graph, i, 1);
        }
    }
    if (output->value == NO_VALUE) {
        return fail_unknown(output->graph, name, err);
    }
    if (output->graph->status != STATUS_OK) {
        return FAIL_NO_MEMORY(err);
    }
    const struct op *op = graph_op(output->graph, output->value);
    output->columns = op->columns;
    if (op->entries_of != 0 || op->columns == 0) {
        return FAIL(err, STATUS_INVALID, "layer '%.200s' does not give one vector for each row",
                    name);
    }
    return STATUS_OK;
}

enum status model_output_init(struct model_output *output, const struct model *model,
                              const char *name, struct error *err)
{
    const struct graph *graph = model_graph(model);
    *output = (struct model_output){.graph = graph,
                                    .value = NO_VALUE,
                                    .columns = graph->head_count,
                                    .field_graph = {.features = graph->features}};
    if (name != NULL) {
        TRY(find_value(output, model, name, err));
    }
    graph_find_needed(output->graph, output->value, output->is_needed);
    return STATUS_OK;
}

void model_output_fini(struct model_output *output)
{
    graph_fini(&output->field_graph);
}

bool model_output_reads_field(const struct model_output *output, size_t field)
{
    for (size_t value = 0; value < graph_op_count(output->graph); value++) {
        const struct op *op = graph_op(output->graph, value);
        if (output->is_needed[value] && field - op->first_field < op->field_count) {
            return true;
        }
    }
    return false;
}

bool model_output_reads_entries(const struct model_output *output, size_t field)
{
    for (size_t value = 0; value < graph_op_count(output->graph); value++) {
        if (output->is_needed[value] && graph_op(output->graph, value)->entries_of == field + 1) {
            return true;
        }
    }
    return false;
}

bool model_output_reads_dense(const struct model_output *output, size_t column)
{
    for (size_t value = 0; value < graph_op_count(output->graph); value++) {
        const struct op *op = graph_op(output->graph, value);
        if (output->is_needed[value] && column - op->first_dense < op->dense_count) {
            return true;
        }
    }
    return false;
}
