#include "trainer/graph/model.h"

#include "common/base/hash.h"
#include "trainer/graph/core/op_type.h"
#include "trainer/graph/layers.h"
#include "trainer/graph/logit_bias.h"
#include "trainer/graph/ops/ops.h"
#include "trainer/graph/preset.h"

#include <stdlib.h>
#include <unistd.h>

#define EMBEDDING_INIT_RANGE 0.01F

enum {
    /* A parameter, its gradient and two floats of optimizer state. */
    FLOATS_PER_PARAMETER = 4
};

struct model {
    struct graph graph;
    struct model_table *tables;
    struct model_variable *variables;
    struct model_parameters parameters;
};

enum status model_check_memory(double floats, const char *what, struct error *err)
{
    double needed_gib = floats * sizeof(float) / 0x1p30;
    double present_gib = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE) / 0x1p30;
    if (present_gib > 0 && needed_gib > present_gib) {
        return FAIL(err, STATUS_INVALID,
                    "the model is too large: %s need %.1f GiB, and this machine has %.1f GiB", what,
                    needed_gib, present_gib);
    }
    return STATUS_OK;
}

/* A table's rows hold just the parts that some op reads. */
static void describe_tables(const struct graph *graph, struct model_table *tables)
{
    const struct features *features = graph->features;
    static const enum row_part parts[] = {READS_EMBEDDINGS, READS_LINEAR_WEIGHTS};
    for (size_t part = 0; part < COUNT_OF(parts); part++) {
        for (size_t value = 0; value < graph_op_count(graph); value++) {
            const struct op *op = graph_op(graph, value);
            for (size_t i = 0; op->type->reads == parts[part] && i < op->field_count; i++) {
                size_t index = features->fields[op->first_field + i].table;
                struct model_table *table = &tables[index];
                bool is_linear = parts[part] == READS_LINEAR_WEIGHTS;
                if (!is_linear) {
                    table->random_width = features->tables[index].dim;
                    table->init_range = EMBEDDING_INIT_RANGE;
                }
                table->width = table->random_width + (is_linear ? op->columns : 0);
            }
        }
    }
    /* Nothing reads the others, but no table can have empty rows. */
    for (size_t index = 0; index < features->table_count; index++) {
        tables[index].width = MAX_OF(tables[index].width, 1);
    }
}

static enum status describe_parameters(struct model *model, struct error *err)
{
    const struct graph *graph = &model->graph;
    const struct graph_variable *variables = (const struct graph_variable *)graph->variables.data;
    size_t count = graph->variables.size / sizeof *variables;
    model->tables = memory_aligned(graph->features->table_count, sizeof *model->tables);
    model->variables = memory_aligned(count, sizeof *model->variables);
    if (model->tables == NULL || model->variables == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    describe_tables(graph, model->tables);
    double floats = 0;
    for (size_t i = 0; i < count; i++) {
        const struct graph_variable *from = &variables[i];
        model->variables[i] = (struct model_variable){from->name, from->offset, from->rows,
                                                      from->columns, from->is_statistic};
        floats += (double)from->rows * (double)from->columns;
    }
    model->parameters = (struct model_parameters){model->tables, model->variables, count,
                                                  graph->trained_floats + graph->statistic_floats,
                                                  graph->trained_floats};
    return model_check_memory(floats * (double)FLOATS_PER_PARAMETER, "its dense layers", err);
}

static enum status add_heads(struct graph *graph, struct error *err)
{
    size_t query = graph_find(graph, "query");
    size_t item = graph_find(graph, "item");
    if (graph_op_count(graph) == 0) {
        GRAPH_REFUSE(graph, STATUS_INVALID, "it has no layers");
    } else if (graph->features->item_field == NULL) {
        graph_label_losses(graph, graph_op_count(graph) - 1);
    } else if (query == NO_VALUE || item == NO_VALUE) {
        GRAPH_REFUSE(graph, STATUS_INVALID, "retrieval needs layers called query and item");
    } else {
        graph_match_loss(graph, query, item);
    }
    return graph->status == STATUS_OK ? STATUS_OK
                                      : FAIL(err, graph->status, "model: %s", graph->error.message);
}

enum status model_from_graph(struct graph *graph, struct model **out, struct error *err)
{
    *out = NULL;
    struct model *model = calloc(1, sizeof *model);
    if (model == NULL) {
        graph_fini(graph);
        return FAIL_NO_MEMORY(err);
    }
    model->graph = *graph;
    enum status status = add_heads(&model->graph, err);
    if (status == STATUS_OK) {
        graph_finish(&model->graph);
        status = describe_parameters(model, err);
    }
    if (status != STATUS_OK) {
        model_destroy(model);
        return status;
    }
    *out = model;
    return STATUS_OK;
}

enum status model_create(const struct job *job, const struct features *features, struct model **out,
                         struct error *err)
{
    struct graph graph = {.features = features};
    enum status status = STATUS_OK;
    if (job->model.layers.count == 0) {
        preset_expand(&job->model, &graph);
    } else {
        status = layers_expand(job, &graph, err);
    }
    if (status != STATUS_OK) {
        *out = NULL;
        graph_fini(&graph);
        return status;
    }
    /* A warm start's old bias has the shift, so a term that it adds must not bring it again. Of
     * several labels, each has its shift in its own output, which is new only if the label is. */
    bool is_shifted = job->checkpoint.init_from.local != NULL && features->label_count == 1;
    logit_bias_add(&graph, is_shifted ? 0 : 1);
    status = model_from_graph(&graph, out, err);
    if (status != STATUS_OK && job->conf != NULL) {
        error_prefix(err, "%s",
                     job_origin(job, job->model.layers.count > 0 ? "model.layers" : "model.type"));
    }
    return status;
}

void model_destroy(struct model *model)
{
    if (model != NULL) {
        graph_fini(&model->graph);
        free(model->tables);
        free(model->variables);
        free(model);
    }
}

enum status model_freeze(struct model *model, size_t field, struct error *err)
{
    struct graph *graph = &model->graph;
    struct frozen_field frozen = {field,
                                  model->tables[graph->features->fields[field].table].random_width};
    buffer_append(&graph->frozen, &frozen, sizeof frozen);
    return graph->frozen.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

const struct model_parameters *model_parameters(const struct model *model)
{
    return &model->parameters;
}

const struct graph *model_graph(const struct model *model)
{
    return &model->graph;
}

void model_first_values(const struct model *model, uint64_t seed, float *dense)
{
    const struct graph_variable *variables =
        (const struct graph_variable *)model->graph.variables.data;
    for (size_t i = 0; i < model->parameters.variable_count; i++) {
        const struct graph_variable *variable = &variables[i];
        uint64_t key = hash_draw(seed, hash_name(variable->name));
        for (size_t index = 0; index < variable->rows * variable->columns; index++) {
            dense[variable->offset + index] =
                variable->init_range * hash_signed_unit(hash_draw(key, index)) +
                variable->init_center;
        }
    }
    const struct graph_shift *shifts = (const struct graph_shift *)model->graph.shifts.data;
    for (size_t i = 0; i < model->graph.shifts.size / sizeof *shifts; i++) {
        dense[shifts[i].offset] += shifts[i].amount;
    }
}
