#include "trainer/graph/preset.h"

#include <stdio.h>

/* A bias, a weight for each dense column, and a weight for each id. */
static size_t linear_term(struct graph *graph, size_t dense)
{
    struct graph_layer layer = {.name = "linear", .columns = 1, .starts_at_zero = true};
    size_t of_columns = graph_affine(graph, dense, &layer);
    return graph_add(graph, of_columns, graph_linear(graph, 0, graph->features->field_count));
}

static size_t embeddings(struct graph *graph)
{
    return graph_embed(graph, 0, graph->features->field_count);
}

/* The dim that all fields share, as `user` needs them to. */
static size_t one_dim(struct graph *graph, const char *user)
{
    const struct features *features = graph->features;
    if (features->field_count == 0) {
        return 1;
    }
    size_t dim = features->tables[features->fields[0].table].dim;
    for (size_t i = 1; i < features->field_count; i++) {
        size_t other = features->tables[features->fields[i].table].dim;
        if (other != dim) {
            GRAPH_REFUSE(graph, STATUS_INVALID,
                         "%s needs one dim, but %s has %zu and %s has %zu; dnn, wide_deep and "
                         "dcn_v2 take fields of any dims",
                         user, features->fields[0].name, dim, features->fields[i].name, other);
        }
    }
    return dim;
}

static size_t pairwise_term(struct graph *graph, size_t embedded)
{
    return graph_pairs(graph, embedded, one_dim(graph, "the pairwise term"));
}

/* ReLU layers called STEM1, STEM2, ... */
static size_t hidden_layers(struct graph *graph, size_t value, const char *stem,
                            const struct conf_integers *widths, const struct job_model *settings)
{
    for (size_t i = 0; i < widths->count; i++) {
        char name[32];
        snprintf(name, sizeof name, "%s%zu", stem, i + 1);
        struct graph_layer layer = {.name = name,
                                    .columns = widths->items[i],
                                    .relu = true,
                                    .batch_norm = settings->batch_norm};
        value = graph_dropout(graph, graph_affine(graph, value, &layer), (float)settings->dropout);
    }
    return value;
}

static size_t output_layer(struct graph *graph, size_t input)
{
    return graph_affine(graph, input, &(struct graph_layer){.name = "output", .columns = 1});
}

static size_t network(struct graph *graph, size_t input, const struct job_model *settings)
{
    return output_layer(graph, hidden_layers(graph, input, "hidden", &settings->hidden, settings));
}

static size_t deep_term(struct graph *graph, size_t embedded, size_t dense,
                        const struct job_model *settings)
{
    /* The dense columns go last, where the backward pass can leave them out. */
    return network(graph, graph_concat(graph, embedded, dense), settings);
}

/* The parallel form of DCN V2, with full-rank cross layers. */
static void dcn_v2(struct graph *graph, size_t dense, const struct job_model *settings)
{
    size_t input = graph_concat(graph, embeddings(graph), dense);
    size_t crossed = input;
    for (size_t i = 0; i < settings->cross_layers; i++) {
        char name[32];
        snprintf(name, sizeof name, "cross%zu", i + 1);
        struct graph_layer layer = {.name = name, .columns = graph_columns(graph, input)};
        size_t product = graph_multiply(graph, input, graph_affine(graph, crossed, &layer));
        crossed = graph_add(graph, product, crossed);
    }
    if (settings->hidden.count > 0) {
        size_t deep = hidden_layers(graph, input, "hidden", &settings->hidden, settings);
        crossed = graph_concat(graph, crossed, deep);
    }
    output_layer(graph, crossed);
}

static void dlrm(struct graph *graph, size_t dense, const struct job_model *settings)
{
    const struct features *features = graph->features;
    if (features->field_count + (features->dense_count > 0) < 2) {
        GRAPH_REFUSE(graph, STATUS_INVALID,
                     "dlrm needs two sparse fields, or one and a dense column");
    }
    size_t dim = one_dim(graph, "dlrm");
    if (features->dense_count == 0) {
        network(graph, graph_dots(graph, embeddings(graph), dim), settings);
        return;
    }
    size_t hidden = hidden_layers(graph, dense, "bottom", &settings->bottom_hidden, settings);
    struct graph_layer last = {.name = "bottom", .columns = dim, .relu = true};
    size_t bottom = graph_affine(graph, hidden, &last);
    size_t dots = graph_dots(graph, graph_concat(graph, bottom, embeddings(graph)), dim);
    network(graph, graph_concat(graph, bottom, dots), settings);
}

void preset_expand(const struct job_model *settings, struct graph *graph)
{
    size_t dense = graph_dense(graph);
    switch ((enum model_type)settings->type) {
    case MODEL_LR:
        linear_term(graph, dense);
        break;
    case MODEL_FM: {
        size_t linear = linear_term(graph, dense);
        graph_add(graph, linear, pairwise_term(graph, embeddings(graph)));
        break;
    }
    case MODEL_DNN:
        deep_term(graph, embeddings(graph), dense, settings);
        break;
    case MODEL_DEEPFM: {
        size_t linear = linear_term(graph, dense);
        size_t embedded = embeddings(graph);
        size_t shallow = graph_add(graph, linear, pairwise_term(graph, embedded));
        graph_add(graph, shallow, deep_term(graph, embedded, dense, settings));
        break;
    }
    case MODEL_WIDE_DEEP: {
        size_t linear = linear_term(graph, dense);
        graph_add(graph, linear, deep_term(graph, embeddings(graph), dense, settings));
        break;
    }
    case MODEL_DCN_V2:
        dcn_v2(graph, dense, settings);
        break;
    case MODEL_DLRM:
        dlrm(graph, dense, settings);
        break;
    default:
        GRAPH_REFUSE(graph, STATUS_INVALID, "this preset is not built yet");
    }
}
