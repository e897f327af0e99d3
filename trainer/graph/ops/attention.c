/* Scaled dot-product attention within each segment. */
#include "trainer/graph/core/lowering.h"
#include "trainer/graph/core/onnx_translation.h"
#include "trainer/graph/ops/ops.h"

#include <math.h>

/* [rows][queries][length]: 1 where a query reads an entry. */
static const char *attention_mask(const struct onnx_translation *translation, const struct op *op)
{
    struct onnx *onnx = translation->onnx;
    const struct onnx_field *field = &translation->fields[op->first_field];
    const char *mask = onnx_transpose(onnx, field->mask);
    if (op->entries_of == 0) {
        return mask;
    }
    const char *is_no_later =
        ONNX_OP(onnx, "GreaterOrEqual", onnx_transpose(onnx, field->from_end), field->from_end);
    return ONNX_OP(onnx, "Mul", mask, onnx_cast(onnx, is_no_later, ONNX_FLOAT));
}

static const char *attend_to_onnx(const struct onnx_translation *translation, const struct op *op)
{
    struct onnx *onnx = translation->onnx;
    const char *queries = onnx_op_input(translation, op, 0);
    queries = op->entries_of == 0 ? ONNX_OP(onnx, "Unsqueeze", queries, ONNX_INTEGERS(onnx, 1))
                                  : onnx_by_row(translation, op, queries, op->columns);
    queries = ONNX_OP(onnx, "Mul", queries, onnx_float(onnx, op->amount));
    const char *entries =
        onnx_by_row(translation, op, onnx_op_input(translation, op, 1), 2 * op->columns);
    const char *mask = attention_mask(translation, op);
    const char *heads = NULL;
    for (size_t first = 0; first < op->columns; first += op->dim) {
        const char *keys = onnx_transpose(onnx, onnx_slice(onnx, entries, first, op->dim));
        const char *scores =
            ONNX_OP(onnx, "MatMul", onnx_slice(onnx, queries, first, op->dim), keys);
        const char *weights = onnx_masked_softmax(onnx, scores, mask, 2);
        const char *values = onnx_slice(onnx, entries, op->columns + first, op->dim);
        const char *head = onnx_as_matrix(onnx, ONNX_OP(onnx, "MatMul", weights, values), op->dim);
        heads = heads == NULL ? head : onnx_concat(onnx, ONNX_INPUTS(heads, head));
    }
    return heads;
}

static const struct op_type op_attend = {.name = "attend",
                                         .columns = COLUMNS_MIXED,
                                         .changes_rows = true,
                                         .adds_gradients = true,
                                         .forward = KERNEL_ATTEND,
                                         .backward = KERNEL_ATTEND_BACKWARD,
                                         .to_onnx = attend_to_onnx};

size_t graph_attend(struct graph *graph, size_t queries, size_t keys, size_t heads)
{
    const struct op *asking = graph_op(graph, queries);
    size_t entries_of = graph_op(graph, keys)->entries_of;
    if (entries_of == 0 || (asking->entries_of != 0 && asking->entries_of != entries_of)) {
        GRAPH_REFUSE(graph, STATUS_INVALID,
                     "attention reads a field's entries, with a query for each row or for each of "
                     "those entries");
        return queries;
    }
    const struct feature_field *field = &graph->features->fields[entries_of - 1];
    if (field->max_length == 0) {
        GRAPH_REFUSE(graph, STATUS_INVALID, "self-attention needs data.fields.%.200s.max_length",
                     field->name);
    }
    if (heads == 0 || asking->columns == 0 || asking->columns % heads != 0 ||
        graph_columns(graph, keys) != 2 * asking->columns) {
        GRAPH_REFUSE(graph, STATUS_INVALID, "cannot divide %zu columns among %zu heads",
                     asking->columns, heads);
        return queries;
    }
    size_t dim = asking->columns / heads;
    return graph_append(graph, (struct op){.type = &op_attend,
                                           .inputs = {queries, keys},
                                           .input_count = 2,
                                           .columns = asking->columns,
                                           .entries_of = asking->entries_of,
                                           .saved_columns = heads * field->max_length,
                                           .first_field = entries_of - 1,
                                           .field_count = 1,
                                           .dim = dim,
                                           .amount = 1 / sqrtf((float)dim)});
}
