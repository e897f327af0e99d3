/* The ops that read a batch, and its rows of the tables. */
#include "trainer/graph/core/lowering.h"
#include "trainer/graph/core/onnx_translation.h"
#include "trainer/graph/ops/ops.h"

static const char *dense_to_onnx(const struct onnx_translation *translation, const struct op *op)
{
    return onnx_slice(translation->onnx, translation->matrix, op->first_column, op->columns);
}

const struct op_type op_dense = {.name = "dense",
                                 .columns = COLUMNS_OF_FEATURES,
                                 .gradient = GRADIENT_NONE,
                                 .forward = KERNEL_READ_DENSE,
                                 .backward = KERNEL_NONE,
                                 .to_onnx = dense_to_onnx};

size_t graph_dense(struct graph *graph)
{
    return graph_dense_run(graph, 0, graph->features->dense_count);
}

size_t graph_dense_run(struct graph *graph, size_t first, size_t count)
{
    struct op op = {.type = &op_dense, .first_dense = first, .dense_count = count};
    op.first_column = features_dense_start(graph->features, first);
    op.columns = features_dense_start(graph->features, first + count) - op.first_column;
    return graph_append(graph, op);
}

static size_t dim_of(const struct features *features, size_t field)
{
    return features->tables[features->fields[field].table].dim;
}

static size_t embedding_columns(struct graph *graph, size_t first_field, size_t field_count)
{
    size_t columns = 0;
    for (size_t field = first_field; field < first_field + field_count; field++) {
        size_t dim = dim_of(graph->features, field);
        if (dim == 0 || dim > GRAPH_COLUMNS_MAX) {
            GRAPH_REFUSE(graph, STATUS_INVALID,
                         "the dim of field %s is %zu, but must be from 1 to %d",
                         graph->features->fields[field].name, dim, GRAPH_COLUMNS_MAX);
        }
        columns += dim;
    }
    return columns;
}

static const char *embed_to_onnx(const struct onnx_translation *translation, const struct op *op)
{
    struct buffer columns = {0};
    for (size_t field = op->first_field; field < op->first_field + op->field_count; field++) {
        onnx_add_run(&columns, translation->fields[field].start,
                     dim_of(translation->graph->features, field));
    }
    return onnx_columns(translation->onnx, translation->matrix, &columns);
}

static const struct op_type op_embed = {.name = "embed",
                                        .reads = READS_EMBEDDINGS,
                                        .columns = COLUMNS_OF_FEATURES,
                                        .forward = KERNEL_EMBED,
                                        .backward = KERNEL_EMBED_BACKWARD,
                                        .to_onnx = embed_to_onnx};

size_t graph_embed(struct graph *graph, size_t first_field, size_t field_count)
{
    return graph_append(graph,
                        (struct op){.type = &op_embed,
                                    .columns = embedding_columns(graph, first_field, field_count),
                                    .first_field = first_field,
                                    .field_count = field_count,
                                    .is_embedding = true});
}

static const char *linear_to_onnx(const struct onnx_translation *translation, const struct op *op)
{
    struct onnx *onnx = translation->onnx;
    if (op->field_count == 0) {
        return ONNX_OP(onnx, "Expand", onnx_zeros(translation),
                       ONNX_INTEGERS(onnx, 1, (int64_t)op->columns));
    }
    struct buffer columns = {0};
    for (size_t i = 0; i < op->field_count; i++) {
        const struct onnx_field *field = &translation->fields[op->first_field + i];
        onnx_add_run(&columns, field->start + field->width - op->columns, op->columns);
    }
    const char *weights = onnx_columns(onnx, translation->matrix, &columns);
    const char *shape = ONNX_INTEGERS(onnx, 0, (int64_t)op->field_count, (int64_t)op->columns);
    return onnx_sum(onnx, ONNX_OP(onnx, "Reshape", weights, shape), 1, false);
}

static const struct op_type op_linear = {.name = "linear",
                                         .reads = READS_LINEAR_WEIGHTS,
                                         .columns = COLUMNS_OF_FEATURES,
                                         .forward = KERNEL_LINEAR,
                                         .backward = KERNEL_LINEAR_BACKWARD,
                                         .to_onnx = linear_to_onnx};

static size_t linear(struct graph *graph, size_t first_field, size_t field_count, size_t columns)
{
    return graph_append(graph, (struct op){.type = &op_linear,
                                           .columns = columns,
                                           .first_field = first_field,
                                           .field_count = field_count});
}

size_t graph_linear(struct graph *graph, size_t first_field, size_t field_count)
{
    return linear(graph, first_field, field_count, MAX_OF(graph->features->label_count, 1));
}

size_t graph_shared_linear(struct graph *graph, size_t first_field, size_t field_count)
{
    return linear(graph, first_field, field_count, 1);
}

static const char *gather_to_onnx(const struct onnx_translation *translation, const struct op *op)
{
    struct onnx *onnx = translation->onnx;
    const char *entries = translation->fields[op->first_field].entries;
    return onnx_as_matrix(onnx, onnx_slice(onnx, entries, 0, op->columns), op->columns);
}

static const struct op_type op_gather = {.name = "gather",
                                         .reads = READS_EMBEDDINGS,
                                         .columns = COLUMNS_OF_FEATURES,
                                         .changes_rows = true,
                                         .forward = KERNEL_GATHER,
                                         .backward = KERNEL_GATHER_BACKWARD,
                                         .to_onnx = gather_to_onnx};

size_t graph_gather(struct graph *graph, size_t field)
{
    return graph_append(graph, (struct op){.type = &op_gather,
                                           .columns = embedding_columns(graph, field, 1),
                                           .entries_of = field + 1,
                                           .first_field = field,
                                           .field_count = 1,
                                           .is_embedding = true});
}
