#include "trainer/graph/blocks.h"

#include <stdarg.h>
#include <stdio.h>

/* Embeddings start so small that their products would teach the attention's layer nothing for
 * epochs. A plain layer norm mends that, but makes the untrained embeddings of rare ids as loud as
 * the rest, which costs accuracy. This one enlarges a short vector about three times. */
#define ATTENTION_EPSILON 0.1F

enum {
    ATTENTION_UNITS = 32
};

struct layer_name layer_name(const char *format, ...)
{
    struct layer_name name;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name.text, sizeof name.text, format, arguments);
    va_end(arguments);
    return name;
}

size_t block_join(struct graph *graph, size_t left, size_t right)
{
    return left == NO_VALUE ? right : graph_concat(graph, left, right);
}

/* As in the Deep Interest Network. That also feeds the difference of query and key to the hidden
 * layer, which can form it by itself. */
static size_t attention_pooling(struct graph *graph, size_t field)
{
    const struct features *features = graph->features;
    const struct feature_field *own = &features->fields[field];
    struct layer_name hidden_name = layer_name("attention-%.200s", own->name);
    size_t pooled = graph_find(graph, layer_name("pooled-%.200s", own->name).text);
    if (pooled != NO_VALUE) {
        return pooled;
    }
    size_t keys = graph_gather(graph, field);
    size_t query = graph_embed(graph, (size_t)(own->query - features->fields), 1);
    size_t queries =
        graph_broadcast(graph, graph_soft_layer_norm(graph, query, ATTENTION_EPSILON), field);
    size_t normal = graph_soft_layer_norm(graph, keys, ATTENTION_EPSILON);
    size_t products = graph_multiply(graph, normal, queries);
    size_t input = graph_concat(graph, graph_concat(graph, normal, queries), products);
    size_t hidden = graph_affine(
        graph, input,
        &(struct graph_layer){.name = hidden_name.text, .columns = ATTENTION_UNITS, .relu = true});
    struct layer_name score_name = layer_name("relevance-%.200s", own->name);
    size_t scores =
        graph_affine(graph, hidden,
                     &(struct graph_layer){.name = score_name.text, .columns = 1, .no_bias = true});
    pooled = graph_segment_sum(graph, graph_mix(graph, keys, graph_segment_softmax(graph, scores)));
    if (graph->status == STATUS_OK) {
        ((struct op *)graph->ops.data)[pooled].is_embedding = true;
    }
    graph_name(graph, pooled, layer_name("pooled-%.200s", own->name).text);
    return pooled;
}

size_t block_embeddings(struct graph *graph, size_t first_field, size_t field_count)
{
    size_t whole = NO_VALUE;
    size_t end = first_field + field_count;
    size_t run = first_field;
    for (size_t field = first_field; field < end; field++) {
        if (graph->features->fields[field].query == NULL) {
            continue;
        }
        if (run < field) {
            whole = block_join(graph, whole, graph_embed(graph, run, field - run));
        }
        whole = block_join(graph, whole, attention_pooling(graph, field));
        run = field + 1;
    }
    if (run < end || whole == NO_VALUE) {
        whole = block_join(graph, whole, graph_embed(graph, run, end - run));
    }
    return whole;
}

size_t block_hidden(struct graph *graph, size_t value, const char *stem,
                    struct conf_integers widths, const struct job_model *settings)
{
    for (size_t i = 0; i < widths.count; i++) {
        struct layer_name name = layer_name("%s%zu", stem, i + 1);
        struct graph_layer layer = {.name = name.text,
                                    .columns = widths.items[i],
                                    .relu = true,
                                    .batch_norm = settings->batch_norm};
        value = graph_dropout(graph, graph_affine(graph, value, &layer), (float)settings->dropout);
    }
    return value;
}

size_t block_attention(struct graph *graph, size_t queries, size_t entries, size_t heads,
                       const char *name)
{
    size_t dim = graph_columns(graph, entries);
    struct layer_name query_name = layer_name("%s-query", name);
    struct layer_name keys_name = layer_name("%s-keys", name);
    queries = graph_affine(graph, queries,
                           &(struct graph_layer){.name = query_name.text, .columns = dim});
    /* The softmax cancels a key's bias, and the last layer's takes the place of a value's. */
    size_t keys = graph_affine(
        graph, entries,
        &(struct graph_layer){.name = keys_name.text, .columns = 2 * dim, .no_bias = true});
    return graph_affine(graph, graph_attend(graph, queries, keys, heads),
                        &(struct graph_layer){.name = name, .columns = dim});
}
