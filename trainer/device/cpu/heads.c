#include "trainer/device/cpu/heads.h"

#include "trainer/device/cpu/multiply.h"

#include <math.h>

static void keep_results(struct cpu_device *cpu, size_t head, const float *logits,
                         const float *scores)
{
    size_t heads = cpu->layout.result_columns;
    for (size_t row = 0; row < cpu->input.batch->rows; row++) {
        cpu->logits[row * heads + head] = logits[row];
        cpu->scores[row * heads + head] = scores[row];
    }
}

/* A row whose label is missing gets no weight. */
static void select_labels(struct cpu_device *cpu, const struct kernel_call *call)
{
    const struct batch *batch = cpu->input.batch;
    for (size_t row = 0; row < batch->rows; row++) {
        float label = batch->labels[row * cpu->layout.result_columns + call->head];
        float weight = batch->weights == NULL ? 1 : batch->weights[row];
        cpu->labels[row] = isnan(label) ? 0 : label;
        cpu->weights[row] = isnan(label) ? 0 : weight * call->amount;
    }
}

void cpu_label_head(struct cpu_device *cpu, const struct kernel_call *call)
{
    struct loss loss = {.rows = call->x.rows,
                        .logits = cpu->scope + call->x.offset,
                        .scores = cpu->scope + call->y.offset,
                        .gradients = cpu->scope + call->dx.offset,
                        .regression = call->regression};
    if (call->kernel == KERNEL_LOSS) {
        select_labels(cpu, call);
        loss.labels = cpu->labels;
        loss.weights = cpu->weights;
    }
    cpu->kernels->loss(&loss);
    cpu->loss_sum += loss.loss_sum;
    keep_results(cpu, call->head, loss.logits, loss.scores);
}

void cpu_match(struct cpu_device *cpu, const struct call_matrices *on)
{
    cpu->kernels->row_dots(on);
    keep_results(cpu, 0, on->y.data, on->y.data);
}

static struct operand operand_of(struct matrix matrix, size_t first_row)
{
    return (struct operand){row_of(matrix, first_row), matrix.stride, 1};
}

void cpu_match_loss(struct cpu_device *cpu, const struct kernel_call *call,
                    const struct call_matrices *on)
{
    const struct batch *batch = cpu->input.batch;
    const uint32_t *slots = batch->fields[call->first_field].slots;
    const float *counts = cpu->input.rows[cpu->layout.features->item_field->table];
    size_t rows = batch->rows;
    float *corrections = on->saved.data;
    float *items = corrections + rows;
    for (size_t row = 0; row < rows; row++) {
        corrections[row] = MAX_OF(counts[slots[row]], 0) + call->amount;
        items[row] = (float)slots[row];
    }
    cpu->kernels->minus_logarithm(corrections, rows);

    for (size_t first = 0; first < rows; first += MATCH_BAND_ROWS) {
        struct matrix logits = {items + rows, MIN_OF(rows - first, MATCH_BAND_ROWS), rows, rows};
        struct matrix dqueries = {row_of(on->dx, first), logits.rows, on->dx.columns,
                                  on->dx.stride};
        const struct product products[] = {{.a = operand_of(on->x, first),
                                            .b = transposed(operand_of(on->factor, 0)),
                                            .depth = on->x.columns,
                                            .c = logits,
                                            .bias = corrections},
                                           {.a = operand_of(logits, 0),
                                            .b = operand_of(on->factor, 0),
                                            .depth = rows,
                                            .c = dqueries,
                                            .accumulate = true},
                                           {.a = transposed(operand_of(logits, 0)),
                                            .b = operand_of(on->x, first),
                                            .depth = logits.rows,
                                            .c = on->dfactor,
                                            .accumulate = true}};
        /* All three have the same sides. */
        const struct bf16_kernels *bf16 = bf16_if_quicker(cpu->bf16, &products[0]);
        multiply_matrices(cpu->kernels, bf16, &products[0], cpu->scratch);
        cpu->loss_sum += cpu->kernels->softmax_loss(logits, first, items, batch->weights);
        multiply_matrices(cpu->kernels, bf16, &products[1], cpu->scratch);
        multiply_matrices(cpu->kernels, bf16, &products[2], cpu->scratch);
    }
}

void cpu_count_items(const struct cpu_device *cpu, size_t field)
{
    const struct batch *batch = cpu->input.batch;
    float *gradients = cpu->row_gradients[cpu->layout.features->fields[field].table];
    float share = (float)(cpu->weight / (double)batch->rows);
    for (size_t row = 0; row < batch->rows; row++) {
        gradients[batch->fields[field].slots[row]] -= share;
    }
}
