#include "test/unit/graphs.h"

#include "test/unit/sample.h"

static size_t layer(struct graph *graph, size_t input, size_t columns, bool relu)
{
    return graph_affine(graph, input,
                        &(struct graph_layer){.name = "layer", .columns = columns, .relu = relu});
}

static void linear_alone(struct graph *graph)
{
    graph_linear(graph, 1, 3);
}

static void affine_alone(struct graph *graph)
{
    layer(graph, graph_dense(graph), 1, false);
}

static void embed_then_affine(struct graph *graph)
{
    layer(graph, graph_embed(graph, 0, 4), 1, false);
}

static void embed_then_pairs(struct graph *graph)
{
    graph_pairs(graph, graph_embed(graph, 0, 4), 3);
}

static void layers_with_and_without_relu(struct graph *graph)
{
    size_t hidden = layer(graph, layer(graph, graph_dense(graph), 18, true), 5, false);
    layer(graph, layer(graph, hidden, 1, true), 1, false);
}

static void residual_sum(struct graph *graph)
{
    size_t first = layer(graph, graph_dense(graph), 6, true);
    layer(graph, graph_add(graph, first, layer(graph, first, 6, true)), 1, false);
}

static void value_used_twice_by_one_op(struct graph *graph)
{
    size_t embedded = graph_embed(graph, 0, 2);
    size_t doubled = graph_add(graph, embedded, embedded);
    layer(graph, graph_concat(graph, doubled, doubled), 1, false);
}

static void concat_before_another_reader(struct graph *graph)
{
    size_t embedded = graph_embed(graph, 0, 3);
    size_t deep = layer(graph, graph_concat(graph, graph_dense(graph), embedded), 1, false);
    graph_add(graph, deep, graph_pairs(graph, embedded, 3));
}

static void nested_concats_of_single_columns(struct graph *graph)
{
    size_t embedded = graph_embed(graph, 0, 3);
    size_t pairs = graph_pairs(graph, embedded, 3);
    size_t unit = layer(graph, embedded, 1, true);
    size_t inner = graph_concat(graph, graph_linear(graph, 0, 4), pairs);
    size_t outer = graph_concat(graph, graph_concat(graph, unit, inner), embedded);
    layer(graph, layer(graph, outer, 4, true), 1, false);
}

static void pairs_with_a_constant_vector(struct graph *graph)
{
    size_t embedded = graph_embed(graph, 0, 2);
    graph_pairs(graph, graph_concat(graph, embedded, graph_dense(graph)), 3);
}

static void ops_that_nothing_reads(struct graph *graph)
{
    size_t embedded = graph_embed(graph, 0, 2);
    size_t pairs = graph_pairs(graph, embedded, 3);
    layer(graph, graph_concat(graph, embedded, graph_dense(graph)), 2, true);
    graph_add(graph, pairs, graph_linear(graph, 0, 1));
}

static void runs_of_dense_columns(struct graph *graph)
{
    size_t last = graph_dense_run(graph, 1, 2);
    layer(graph, graph_concat(graph, last, graph_dense_run(graph, 0, 1)), 1, false);
}

static void products_with_itself_and_a_constant(struct graph *graph)
{
    size_t embedded = graph_embed(graph, 0, 1);
    size_t squared = graph_multiply(graph, embedded, embedded);
    size_t scaled = graph_multiply(graph, graph_dense(graph), embedded);
    layer(graph, graph_concat(graph, squared, scaled), 1, false);
}

static void dot_of_two_towers(struct graph *graph)
{
    size_t left = layer(graph, graph_embed(graph, 0, 2), 19, false);
    size_t right = layer(graph, graph_embed(graph, 2, 2), 19, false);
    graph_dots(graph, graph_concat(graph, left, right), 19);
}

/* The gradient ends in the middle of the last vector. */
static void dots_before_another_reader(struct graph *graph)
{
    size_t vectors = graph_concat(graph, graph_embed(graph, 0, 3), graph_dense_run(graph, 2, 1));
    size_t dots = graph_dots(graph, vectors, 2);
    graph_add(graph, layer(graph, dots, 1, false), layer(graph, vectors, 1, false));
}

static void dropout_before_another_reader(struct graph *graph)
{
    size_t input = graph_concat(graph, graph_embed(graph, 0, 4), graph_dense(graph));
    size_t hidden = layer(graph, graph_dropout(graph, input, 0.3F), 20, true);
    layer(graph, graph_concat(graph, graph_dropout(graph, hidden, 0.5F), input), 1, false);
}

static void norm_of_inputs_before_another_reader(struct graph *graph)
{
    size_t input = graph_concat(graph, graph_embed(graph, 1, 1), graph_dense(graph));
    layer(graph, graph_concat(graph, graph_norm(graph, input, "input", false), input), 1, false);
}

static void layers_with_batch_norm(struct graph *graph)
{
    struct graph_layer wide = {.name = "wide", .columns = 18, .relu = true, .batch_norm = true};
    struct graph_layer last = {.name = "last", .columns = 1, .batch_norm = true};
    graph_affine(graph, graph_affine(graph, graph_embed(graph, 0, 4), &wide), &last);
}

static void slices_and_a_sigmoid(struct graph *graph)
{
    size_t input = graph_concat(graph, graph_embed(graph, 0, 2), graph_dense(graph));
    size_t gate = graph_sigmoid(graph, graph_slice(graph, input, 4, 4));
    layer(graph, graph_multiply(graph, gate, graph_slice(graph, input, 1, 4)), 1, false);
}

static void gate_over_vectors(struct graph *graph)
{
    size_t embedded = graph_embed(graph, 0, 4);
    size_t gate = graph_softmax(graph, layer(graph, embedded, 4, false));
    layer(graph, graph_concat(graph, graph_mix(graph, embedded, gate), gate), 1, false);
}

static void rows_normalized(struct graph *graph)
{
    size_t wide =
        layer(graph, graph_concat(graph, graph_embed(graph, 0, 2), graph_dense(graph)), 19, false);
    layer(graph,
          graph_concat(graph, graph_layer_norm(graph, wide), graph_normalize(graph, wide, 2)), 1,
          false);
}

static void entries_weighted_by_a_query(struct graph *graph)
{
    size_t keys = graph_gather(graph, 0);
    size_t both = graph_concat(graph, keys, graph_broadcast(graph, graph_embed(graph, 1, 1), 0));
    size_t weights =
        graph_segment_softmax(graph, layer(graph, layer(graph, both, 5, true), 1, false));
    size_t entries = graph_concat(graph, graph_mix(graph, keys, weights), weights);
    layer(graph, graph_segment_sum(graph, graph_dropout(graph, entries, 0.2F)), 1, false);
}

static void entries_of_two_fields(struct graph *graph)
{
    size_t last = graph_segment_last(graph, graph_gather(graph, 2));
    size_t entries = graph_concat(graph, graph_gather(graph, 0), graph_broadcast(graph, last, 0));
    size_t products =
        graph_concat(graph, graph_dots(graph, entries, 3), graph_pairs(graph, entries, 2));
    layer(graph, graph_segment_sum(graph, products), 1, false);
}

static void attention_of_entries_and_of_rows(struct graph *graph)
{
    size_t entries = layer(graph, graph_gather(graph, 0), 4, false);
    entries = graph_add(graph, entries, graph_positions(graph, 0, 4, "order"));
    size_t keys = layer(graph, graph_layer_norm(graph, entries), 8, false);
    size_t last = graph_segment_last(graph, graph_attend(graph, entries, keys, 2));
    layer(graph, graph_attend(graph, last, keys, 1), 1, false);
}

void (*const graph_builders[])(struct graph *) = {
    slices_and_a_sigmoid,
    gate_over_vectors,
    rows_normalized,
    entries_weighted_by_a_query,
    entries_of_two_fields,
    attention_of_entries_and_of_rows,
    linear_alone,
    affine_alone,
    embed_then_affine,
    embed_then_pairs,
    layers_with_and_without_relu,
    residual_sum,
    value_used_twice_by_one_op,
    concat_before_another_reader,
    nested_concats_of_single_columns,
    pairs_with_a_constant_vector,
    ops_that_nothing_reads,
    runs_of_dense_columns,
    products_with_itself_and_a_constant,
    dot_of_two_towers,
    dots_before_another_reader,
    dropout_before_another_reader,
    norm_of_inputs_before_another_reader,
    layers_with_batch_norm,
};

const int graph_builder_count = COUNT_OF(graph_builders);

static const struct {
    enum model_type type;
    bool has_attention;
    size_t blocks;
} cases[] = {{MODEL_LR, false, 0},     {MODEL_FM, true, 0},     {MODEL_DEEPFM, true, 0},
             {MODEL_DCN_V2, false, 0}, {MODEL_MMOE, true, 0},   {MODEL_TWO_TOWER, false, 0},
             {MODEL_SASREC, false, 1}, {MODEL_SASREC, false, 2}};

const int sample_case_count = COUNT_OF(cases);

struct sample *sample_of_case(int number, size_t rows)
{
    static const uint64_t hidden[] = {6, 3, 0};
    bool is_retrieval = cases[number].type >= MODEL_TWO_TOWER;
    struct sample *sample = sample_create(&(struct sample_shape){
        .rows = rows, .dense = is_retrieval ? 0 : 2, .fields = 3, .dims = {6}, .ragged = true});
    sample_choose(sample, cases[number].type, hidden);
    struct job_model *settings = &sample->job.model;
    settings->blocks = settings->heads = cases[number].blocks;
    settings->dropout = 0.1;
    settings->sparse_l2 = 0.05;
    if (cases[number].has_attention) {
        sample->feature_fields[0].query = &sample->feature_fields[1];
    }
    if (is_retrieval) {
        sample_add_items(sample);
    } else {
        sample_add_labels(sample);
    }
    sample_compile(sample, NULL);
    return sample;
}
