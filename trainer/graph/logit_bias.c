#include "trainer/graph/logit_bias.h"

#include "trainer/graph/ops/ops.h"

/* The offset of the last bias that is a term of one column of the last value, or NO_VALUE. Readers
 * come after what they read, so one pass backward finds all terms. */
static size_t find_bias(const struct graph *graph, size_t column)
{
    uint32_t terms[GRAPH_OPS_MAX] = {0}; /* For each value, its column that is one, plus 1. */
    terms[graph_op_count(graph) - 1] = (uint32_t)column + 1;
    for (size_t value = graph_op_count(graph); value-- > 0;) {
        const struct op *op = graph_op(graph, value);
        size_t term = terms[value];
        if (term == 0 || op->relu) {
            continue;
        }
        if (op->type == &op_batch_norm || (op->type == &op_affine && !op->no_bias)) {
            return op->bias + term - 1;
        }
        if (op->type == &op_concat) {
            size_t left = graph_columns(graph, op->inputs[0]);
            terms[op->inputs[term > left]] = (uint32_t)(term > left ? term - left : term);
        }
        for (size_t side = 0;
             side < op->input_count && (op->type == &op_add || op->type == &op_dropout); side++) {
            terms[op->inputs[side]] = (uint32_t)term;
        }
    }
    return NO_VALUE;
}

void logit_bias_add(struct graph *graph, double share)
{
    const struct features *features = graph->features;
    size_t logits = graph_op_count(graph) - 1;
    if (features->label_count == 0 || graph_columns(graph, logits) != features->label_count) {
        return;
    }
    bool lacks_one = false;
    for (size_t i = 0; i < features->label_count; i++) {
        lacks_one |= features->labels[i].bias != 0 && find_bias(graph, i) == NO_VALUE;
    }
    if (lacks_one) {
        struct graph_layer layer = {.name = LOGIT_BIAS_LAYER, .columns = features->label_count};
        graph_add(graph, logits, graph_affine(graph, graph_dense_run(graph, 0, 0), &layer));
    }
    for (size_t i = 0; graph->status == STATUS_OK && i < features->label_count; i++) {
        if (features->labels[i].bias != 0) {
            struct graph_shift shift = {find_bias(graph, i),
                                        (float)(share * features->labels[i].bias)};
            buffer_append(&graph->shifts, &shift, sizeof shift);
        }
    }
    if (graph->shifts.failed) {
        GRAPH_REFUSE(graph, STATUS_NO_MEMORY, "out of memory");
    }
}
