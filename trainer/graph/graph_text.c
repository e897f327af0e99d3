#include "trainer/graph/graph_text.h"

#include "trainer/graph/compiled_program_private.h"
#include "trainer/graph/core/op_type.h"

#include <ctype.h>
#include <stdlib.h>

#define KERNEL_NAME(name) #name,
static const char *const kernel_names[] = {KERNELS_LIST(KERNEL_NAME)};

void report_graph(const struct model *model, struct buffer *out)
{
    const struct graph *graph = model_graph(model);
    size_t count = graph_op_count(graph);
    buffer_printf(out, "digraph model {\n  node [shape=box];\n");
    for (size_t index = 0; index < count; index++) {
        const struct op *op = graph_op(graph, index);
        buffer_printf(out, "  op%zu [label=\"%zu: %s%s\\n[%s, %zu]\"%s];\n", index, index,
                      op->type->name, op->relu ? " + relu" : "",
                      op->entries_of == 0 ? "rows" : "entries", op->columns,
                      op->type->is_loss ? ", shape=ellipse" : "");
        for (size_t side = 0; side < op->input_count; side++) {
            buffer_printf(out, "  op%zu -> op%zu;\n", op->inputs[side], index);
        }
    }
    buffer_printf(out, "}\n");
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
    buffer_printf(out, "%4s  %-22s %12s %6s\n", "op", "kernel", "ms", "share");
    for (size_t i = 0; i < count; i++) {
        double seconds = 0;
        for (size_t place = 0; program->seconds != NULL && place < program->options.places;
             place++) {
            seconds += program->seconds[place * count + i];
        }
        char name[32] = "";
        for (size_t at = 0; kernel_names[calls[i].kernel][at] != '\0'; at++) {
            name[at] = (char)tolower(kernel_names[calls[i].kernel][at]);
        }
        buffer_printf(out, "%4zu  %-22s %12.3f %5.1f%%\n", calls[i].op, name, 1000 * seconds,
                      total > 0 ? 100 * seconds / total : 0);
    }
}
