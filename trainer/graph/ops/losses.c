/* The heads of a model. The value of each is its score. */
#include "trainer/graph/core/lowering.h"
#include "trainer/graph/core/onnx_translation.h"
#include "trainer/graph/ops/ops.h"

static void emit_label_call(struct lowering *lowering, size_t value)
{
    struct kernel_call call =
        lowering_call(lowering, value, lowering->training ? KERNEL_LOSS : KERNEL_SCORE);
    const struct feature_label *label = &lowering->graph->features->labels[call.head];
    call.regression = label->regression;
    call.amount = (float)label->weight;
    lowering_emit(lowering, call);
}

static const char *label_to_onnx(const struct onnx_translation *translation, const struct op *op)
{
    struct onnx *onnx = translation->onnx;
    const struct feature_label *label = &translation->graph->features->labels[op->head];
    const char *logit = onnx_op_input(translation, op, 0);
    if (!label->regression) {
        return ONNX_OP(onnx, "Sigmoid", logit);
    }
    const char *scaled = ONNX_OP(onnx, "Mul", logit, onnx_float(onnx, (float)label->scale));
    return ONNX_OP(onnx, "Add", scaled, onnx_float(onnx, (float)label->center));
}

static const struct op_type op_label_loss = {.name = "loss",
                                             .columns = COLUMNS_FOLLOW,
                                             .gradient = GRADIENT_NONE,
                                             .adds_gradients = true,
                                             .is_loss = true,
                                             .emit_forward = emit_label_call,
                                             .emit_backward = emit_label_call,
                                             .to_onnx = label_to_onnx};

void graph_label_losses(struct graph *graph, size_t logits)
{
    size_t count = graph->features->label_count;
    const struct op *last = graph_op(graph, logits);
    if (last->columns != count || last->entries_of != 0) {
        GRAPH_REFUSE(graph, STATUS_INVALID, "the last layer must have one column for each label");
    }
    for (size_t label = 0; label < count; label++) {
        size_t logit = count == 1 ? logits : graph_slice(graph, logits, label, 1);
        graph_append(
            graph,
            (struct op){.type = &op_label_loss, .inputs = {logit}, .input_count = 1, .columns = 1});
    }
}

static void emit_match_loss(struct lowering *lowering, size_t value)
{
    struct kernel_call call = lowering_call(lowering, value, KERNEL_MATCH);
    lowering_emit(lowering, call);
    call.kernel = KERNEL_MATCH_LOSS;
    call.first_field = lowering->graph->features->field_count;
    call.amount = lowering->row_share;
    lowering_emit(lowering, call);
}

static const char *match_to_onnx(const struct onnx_translation *translation, const struct op *op)
{
    struct onnx *onnx = translation->onnx;
    return onnx_sum(
        onnx,
        ONNX_OP(onnx, "Mul", onnx_op_input(translation, op, 0), onnx_op_input(translation, op, 1)),
        1, true);
}

static const struct op_type op_match_loss = {.name = "in_batch_softmax",
                                             .columns = COLUMNS_MIXED,
                                             .gradient = GRADIENT_NONE,
                                             .adds_gradients = true,
                                             .is_loss = true,
                                             .forward = KERNEL_MATCH,
                                             .emit_backward = emit_match_loss,
                                             .to_onnx = match_to_onnx};

void graph_match_loss(struct graph *graph, size_t queries, size_t items)
{
    const struct op *query = graph_op(graph, queries);
    if (graph->features->item_field == NULL) {
        GRAPH_REFUSE(graph, STATUS_INVALID, "retrieval needs model.query and model.item");
    }
    if (query->columns == 0 || query->columns != graph_columns(graph, items)) {
        GRAPH_REFUSE(
            graph, STATUS_INVALID,
            "the query's vector has %zu columns and the item's %zu, but they need the same",
            query->columns, graph_columns(graph, items));
    }
    if (query->entries_of != 0) {
        GRAPH_REFUSE(graph, STATUS_INVALID,
                     "a tower must end with one vector for each row; pool the entries first");
    }
    graph_append(graph, (struct op){.type = &op_match_loss,
                                    .inputs = {queries, items},
                                    .input_count = 2,
                                    .columns = 1,
                                    .saved_columns = MATCH_BAND_ROWS + 2});
}
