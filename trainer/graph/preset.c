#include "trainer/graph/preset.h"

#include "trainer/graph/blocks.h"
#include "trainer/graph/preset_retrieval.h"

/* A bias, a weight for each dense column, and a weight for each id. */
static size_t linear_term(struct graph *graph, size_t dense, bool is_shared)
{
    const struct features *features = graph->features;
    struct graph_layer layer = {
        .name = "linear", .columns = is_shared ? 1 : features->label_count, .starts_at_zero = true};
    size_t of_columns = graph_affine(graph, dense, &layer);
    return graph_add(graph, of_columns,
                     is_shared ? graph_shared_linear(graph, 0, features->field_count)
                               : graph_linear(graph, 0, features->field_count));
}

static size_t embeddings(struct graph *graph)
{
    return block_embeddings(graph, 0, graph->features->field_count);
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

struct layer_name preset_output_name(const struct features *features, size_t label)
{
    return features->label_count == 1 ? layer_name("output")
                                      : layer_name("output-%.200s", features->labels[label].name);
}

static size_t output_of(struct graph *graph, size_t input, size_t label)
{
    struct layer_name name = preset_output_name(graph->features, label);
    return graph_affine(graph, input, &(struct graph_layer){.name = name.text, .columns = 1});
}

/* A unit for each label. */
static size_t output_layer(struct graph *graph, size_t input)
{
    size_t logits = NO_VALUE;
    for (size_t label = 0; label < graph->features->label_count; label++) {
        logits = block_join(graph, logits, output_of(graph, input, label));
    }
    return logits;
}

static size_t network(struct graph *graph, size_t input, const struct job_model *settings)
{
    return output_layer(graph, block_hidden(graph, input, "hidden", settings->hidden, settings));
}

static size_t deep_term(struct graph *graph, size_t embedded, size_t dense,
                        const struct job_model *settings)
{
    /* The dense columns go last, where the backward pass can leave them out. */
    return network(graph, graph_concat(graph, embedded, dense), settings);
}

/* With several labels, each one's output unit weighs the pairs for itself. */
static void fm(struct graph *graph, size_t dense)
{
    size_t linear = linear_term(graph, dense, false);
    size_t pairs = pairwise_term(graph, embeddings(graph));
    graph_add(graph, linear,
              graph->features->label_count == 1 ? pairs : output_layer(graph, pairs));
}

/* Several labels share the shallow terms, and each one's output unit adds more or less of them. So
 * no table depends on the labels, and a warm start can add some. */
static void deepfm(struct graph *graph, size_t dense, const struct job_model *settings)
{
    size_t linear = linear_term(graph, dense, true);
    size_t embedded = embeddings(graph);
    size_t shallow = graph_add(graph, linear, pairwise_term(graph, embedded));
    if (graph->features->label_count == 1) {
        graph_add(graph, shallow, deep_term(graph, embedded, dense, settings));
        return;
    }
    size_t input = graph_concat(graph, embedded, dense);
    size_t hidden = block_hidden(graph, input, "hidden", settings->hidden, settings);
    size_t top = graph_concat(graph, hidden, shallow);
    size_t logits = NO_VALUE;
    for (size_t label = 0; label < graph->features->label_count; label++) {
        logits = block_join(graph, logits, graph_add(graph, shallow, output_of(graph, top, label)));
    }
}

/* Of several hidden layers, the last is each label's tower, and the others are each expert's. */
static void mmoe(struct graph *graph, size_t dense, const struct job_model *settings)
{
    struct conf_integers shared = settings->hidden;
    if (shared.count == 0) {
        GRAPH_REFUSE(graph, STATUS_INVALID, "mmoe needs a width for its experts in model.hidden");
        return;
    }
    struct conf_integers tower = {.items = shared.items + shared.count - 1,
                                  .count = shared.count > 1};
    shared.count -= tower.count;
    size_t input = graph_concat(graph, embeddings(graph), dense);
    size_t experts = NO_VALUE;
    for (size_t i = 0; i < settings->experts; i++) {
        struct layer_name stem = layer_name("expert%zu-", i + 1);
        experts =
            block_join(graph, experts, block_hidden(graph, input, stem.text, shared, settings));
    }
    size_t logits = NO_VALUE;
    for (size_t label = 0; label < graph->features->label_count; label++) {
        const char *name = graph->features->labels[label].name;
        struct layer_name gate_name = layer_name("gate-%.200s", name);
        size_t gate = graph_affine(
            graph, input,
            &(struct graph_layer){.name = gate_name.text, .columns = settings->experts});
        size_t mixed = graph_mix(graph, experts, graph_softmax(graph, gate));
        size_t hidden =
            block_hidden(graph, mixed, layer_name("tower-%.200s-", name).text, tower, settings);
        logits = block_join(graph, logits, output_of(graph, hidden, label));
    }
}

/* The parallel form of DCN V2, with full-rank cross layers. */
static void dcn_v2(struct graph *graph, size_t dense, const struct job_model *settings)
{
    size_t input = graph_concat(graph, embeddings(graph), dense);
    size_t crossed = input;
    for (size_t i = 0; i < settings->cross_layers; i++) {
        struct layer_name name = layer_name("cross%zu", i + 1);
        struct graph_layer layer = {.name = name.text, .columns = graph_columns(graph, input)};
        size_t product = graph_multiply(graph, input, graph_affine(graph, crossed, &layer));
        crossed = graph_add(graph, product, crossed);
    }
    if (settings->hidden.count > 0) {
        size_t deep = block_hidden(graph, input, "hidden", settings->hidden, settings);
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
    size_t hidden = block_hidden(graph, dense, "bottom", settings->bottom_hidden, settings);
    struct graph_layer last = {.name = "bottom", .columns = dim, .relu = true};
    size_t bottom = graph_affine(graph, hidden, &last);
    size_t dots = graph_dots(graph, graph_concat(graph, bottom, embeddings(graph)), dim);
    network(graph, graph_concat(graph, bottom, dots), settings);
}

void preset_expand(const struct job_model *settings, struct graph *graph)
{
    bool is_retrieval = settings->type == MODEL_TWO_TOWER || settings->type == MODEL_SASREC;
    if (is_retrieval != (graph->features->item_field != NULL)) {
        GRAPH_REFUSE(graph, STATUS_INVALID,
                     "model.query and model.item go with two_tower and sasrec, which need both");
        return;
    }
    size_t dense = graph_dense(graph);
    switch ((enum model_type)settings->type) {
    case MODEL_LR:
        linear_term(graph, dense, false);
        break;
    case MODEL_FM:
        fm(graph, dense);
        break;
    case MODEL_DNN:
        deep_term(graph, embeddings(graph), dense, settings);
        break;
    case MODEL_DEEPFM:
        deepfm(graph, dense, settings);
        break;
    case MODEL_WIDE_DEEP: {
        size_t linear = linear_term(graph, dense, false);
        graph_add(graph, linear, deep_term(graph, embeddings(graph), dense, settings));
        break;
    }
    case MODEL_DCN_V2:
        dcn_v2(graph, dense, settings);
        break;
    case MODEL_DLRM:
        dlrm(graph, dense, settings);
        break;
    case MODEL_MMOE:
        mmoe(graph, dense, settings);
        break;
    case MODEL_TWO_TOWER:
        preset_two_tower(settings, graph);
        break;
    case MODEL_SASREC:
        preset_sasrec(settings, graph);
        break;
    }
}
