#include "trainer/graph/preset_retrieval.h"

#include "trainer/data/parse/slot_routes.h"
#include "trainer/graph/blocks.h"

#include <string.h>

/* NO_VALUE if there is none of that name. */
static size_t find_field(const struct features *features, const char *name)
{
    for (size_t field = 0; field < features->field_count; field++) {
        if (strcmp(features->fields[field].name, name) == 0) {
            return field;
        }
    }
    return NO_VALUE;
}

static void refuse_attention(struct graph *graph, size_t field)
{
    if (graph->features->fields[field].query != NULL) {
        GRAPH_REFUSE(graph, STATUS_INVALID,
                     "field %.200s has pooling: attention, which is for ranking; a tower cannot "
                     "read the other's item",
                     graph->features->fields[field].name);
    }
}

/* The named fields' embeddings and dense columns, side by side, from number `first` on. */
static size_t tower_inputs(struct graph *graph, const struct conf_strings *names, size_t first)
{
    const struct features *features = graph->features;
    size_t whole = NO_VALUE;
    for (size_t i = first; i < names->count; i++) {
        size_t field = find_field(features, names->items[i]);
        if (field != NO_VALUE) {
            refuse_attention(graph, field);
            whole = block_join(graph, whole, graph_embed(graph, field, 1));
        }
        for (size_t column = 0; column < features->dense_count; column++) {
            if (routes_is_named(features->dense_names[column], names->items[i])) {
                whole = block_join(graph, whole, graph_dense_run(graph, column, 1));
            }
        }
    }
    if (whole == NO_VALUE) {
        GRAPH_REFUSE(graph, STATUS_INVALID, "model.query and model.item must each name an input");
    }
    return whole;
}

static void tower(struct graph *graph, const char *name, const struct conf_strings *inputs,
                  float length, const struct job_model *settings)
{
    size_t value = tower_inputs(graph, inputs, 0);
    value =
        block_hidden(graph, value, layer_name("%s-hidden", name).text, settings->hidden, settings);
    value =
        graph_affine(graph, value, &(struct graph_layer){.name = name, .columns = settings->dim});
    graph_name(graph, graph_normalize(graph, value, length), name);
}

void preset_two_tower(const struct job_model *settings, struct graph *graph)
{
    tower(graph, "query", &settings->query, (float)(1 / settings->temperature), settings);
    tower(graph, "item", &settings->item, 1, settings);
}

/* Layer norm comes before each half. Only the last entry's output is used, so the last block
 * computes no other, and gives a row for each of the batch's. */
static size_t self_attention_block(struct graph *graph, size_t entries, size_t number,
                                   const struct job_model *settings)
{
    float dropout = (float)settings->dropout;
    size_t dim = graph_columns(graph, entries);
    size_t keys = graph_layer_norm(graph, entries);
    size_t queries = keys;
    size_t value = entries;
    if (number == settings->blocks) {
        value = graph_segment_last(graph, entries);
        queries = graph_layer_norm(graph, value);
    }
    size_t attended = block_attention(graph, queries, keys, settings->heads,
                                      layer_name("block%zu-attention", number).text);
    value = graph_add(graph, value, graph_dropout(graph, attended, dropout));

    struct layer_name inner_name = layer_name("block%zu-hidden", number);
    struct layer_name outer_name = layer_name("block%zu-output", number);
    size_t inner =
        graph_affine(graph, graph_layer_norm(graph, value),
                     &(struct graph_layer){.name = inner_name.text, .columns = dim, .relu = true});
    size_t outer =
        graph_affine(graph, inner, &(struct graph_layer){.name = outer_name.text, .columns = dim});
    return graph_add(graph, value, graph_dropout(graph, outer, dropout));
}

void preset_sasrec(const struct job_model *settings, struct graph *graph)
{
    size_t history = settings->query.count == 0
                         ? NO_VALUE
                         : find_field(graph->features, settings->query.items[0]);
    if (history == NO_VALUE) {
        GRAPH_REFUSE(graph, STATUS_INVALID,
                     "sasrec's model.query must start with the field of the history");
        return;
    }
    refuse_attention(graph, history);
    size_t value = graph_gather(graph, history);
    size_t dim = graph_columns(graph, value);
    value = graph_add(graph, value, graph_positions(graph, history, dim, "history"));
    value = graph_dropout(graph, value, (float)settings->dropout);
    for (size_t number = 1; number <= settings->blocks; number++) {
        value = self_attention_block(graph, value, number, settings);
    }
    if (settings->query.count > 1) {
        size_t context = tower_inputs(graph, &settings->query, 1);
        /* With a bias, a warm start that adds the first such input would change the scores. */
        struct graph_layer layer = {.name = "context", .columns = dim, .no_bias = true};
        value = graph_add(graph, value, graph_affine(graph, context, &layer));
    }
    graph_name(graph, graph_layer_norm(graph, value), "query");

    size_t item = tower_inputs(graph, &settings->item, 0);
    if (!graph_op(graph, item)->is_embedding || graph_columns(graph, item) != dim) {
        item = graph_affine(graph, item, &(struct graph_layer){.name = "item", .columns = dim});
    }
    graph_name(graph, item, "item");
}
