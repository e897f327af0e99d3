#include "trainer/graph/graph_text.h"

#include "trainer/graph/compiled_program_private.h"

#include <stdlib.h>

static const char *const op_names[] = {
    [OP_DENSE] = "dense",     [OP_EMBED] = "embed",       [OP_LINEAR] = "linear",
    [OP_CONCAT] = "concat",   [OP_ADD] = "add",           [OP_PAIRS] = "pairs",
    [OP_AFFINE] = "affine",   [OP_MULTIPLY] = "multiply", [OP_DOTS] = "dots",
    [OP_NORM] = "batch_norm", [OP_DROPOUT] = "dropout"};

static const char *const kernel_names[] = {
    [KERNEL_READ_DENSE] = "read_dense",
    [KERNEL_COPY] = "copy",
    [KERNEL_EMBED] = "embed",
    [KERNEL_EMBED_BACKWARD] = "embed_backward",
    [KERNEL_LINEAR] = "linear",
    [KERNEL_LINEAR_BACKWARD] = "linear_backward",
    [KERNEL_PAIRS] = "pairs",
    [KERNEL_PAIRS_BACKWARD] = "pairs_backward",
    [KERNEL_AFFINE] = "affine",
    [KERNEL_AFFINE_BACKWARD] = "affine_backward",
    [KERNEL_RELU] = "relu",
    [KERNEL_RELU_BACKWARD] = "relu_backward",
    [KERNEL_MULTIPLY] = "multiply",
    [KERNEL_DROPOUT] = "dropout",
    [KERNEL_DOTS] = "dots",
    [KERNEL_DOTS_BACKWARD] = "dots_backward",
    [KERNEL_NORM] = "norm",
    [KERNEL_NORM_BACKWARD] = "norm_backward",
    [KERNEL_DECAY] = "decay",
    [KERNEL_DECAY_ROWS] = "decay_rows",
    [KERNEL_CLIP] = "clip",
    [KERNEL_FREEZE] = "freeze",
    [KERNEL_SCORE] = "score",
    [KERNEL_LOSS] = "loss",
};

void report_graph(const struct model *model, struct buffer *out)
{
    const struct graph *graph = model_graph(model);
    size_t count = graph_op_count(graph);
    buffer_printf(out, "digraph model {\n  node [shape=box];\n");
    for (size_t index = 0; index < count; index++) {
        const struct op *op = graph_op(graph, index);
        buffer_printf(out, "  op%zu [label=\"%zu: %s%s\\n[rows, %zu]\"];\n", index, index,
                      op_names[op->kind], op->relu ? " + relu" : "", op->columns);
        for (size_t side = 0; side < op->input_count; side++) {
            buffer_printf(out, "  op%zu -> op%zu;\n", op->inputs[side], index);
        }
    }
    buffer_printf(out, "  op%zu [label=\"%zu: loss\", shape=ellipse];\n  op%zu -> op%zu;\n}\n",
                  count, count, count - 1, count);
}

enum status report_start_timing(struct compiled_program *program, struct error *err)
{
    free(program->seconds);
    program->seconds = memory_aligned(
        program->options.places * plan_call_count(&program->plan.train), sizeof(double));
    return program->seconds == NULL ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

double report_busy_seconds(const struct compiled_program *program, size_t place)
{
    size_t count = plan_call_count(&program->plan.train);
    double sum = 0;
    for (size_t i = 0; program->seconds != NULL && i < count; i++) {
        sum += program->seconds[place * count + i];
    }
    return sum;
}

void report_times(const struct compiled_program *program, struct buffer *out)
{
    const struct kernel_call *calls = (const struct kernel_call *)program->plan.train.data;
    size_t count = plan_call_count(&program->plan.train);
    double total = 0;
    for (size_t place = 0; place < program->options.places; place++) {
        total += report_busy_seconds(program, place);
    }
    buffer_printf(out, "%4s  %-16s %12s %6s\n", "op", "kernel", "ms", "share");
    for (size_t i = 0; i < count; i++) {
        double seconds = 0;
        for (size_t place = 0; program->seconds != NULL && place < program->options.places;
             place++) {
            seconds += program->seconds[place * count + i];
        }
        buffer_printf(out, "%4zu  %-16s %12.3f %5.1f%%\n", calls[i].op,
                      kernel_names[calls[i].kernel], 1000 * seconds,
                      total > 0 ? 100 * seconds / total : 0);
    }
}
