/* The CPU device's life cycle. It reads the batch and the parameters where they lie. */
#include "trainer/device/cpu/calls.h"

#include "common/base/clock.h"
#include "trainer/device/cpu/denormals.h"
#include "trainer/device/cpu/multiply.h"

#include <stdlib.h>
#include <string.h>

static void cpu_destroy(struct device *device)
{
    struct cpu_device *cpu = (struct cpu_device *)device;
    free(cpu->scope);
    free(cpu->logits);
    free(cpu->scratch);
    free(cpu->lookups);
    free(cpu->dense_gradient);
    buffer_fini(&cpu->gradient_memory);
    free(cpu->row_gradients);
    free(cpu);
}

static enum status cpu_create(const struct device_layout *layout, struct device **out,
                              struct error *err)
{
    /* Whole cache lines, so that places never write to the same one. */
    struct cpu_device *cpu = memory_aligned(1, sizeof *cpu);
    if (cpu == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    /* Left unset, so that the pages which this model's kernels never use cost nothing. */
    size_t rows_floats = ROWS_AT_ONCE * (layout->columns_max + 2 * LANES_MAX);
    size_t scratch_bytes = MAX_OF(MULTIPLY_SCRATCH_FLOATS, rows_floats) * sizeof(float);
    *cpu = (struct cpu_device){
        .base = {&cpu_device_ops},
        .kernels = cpu_kernels_for(cpu_level()),
        .bf16 = layout->bf16 ? bf16_kernels_find() : NULL,
        .layout = *layout,
        .scope = memory_aligned(layout->scope_floats, sizeof(float)),
        .scope_floats = layout->scope_floats,
        .logits =
            memory_aligned(layout->rows_max, 2 * (layout->result_columns + 1) * sizeof(float)),
        .scratch = aligned_alloc(CACHE_LINE_BYTES, round_up(scratch_bytes, CACHE_LINE_BYTES)),
        .lookups = memory_aligned(layout->features->field_count, sizeof(struct lookup)),
        .dense_gradient = memory_aligned(layout->dense_floats, sizeof(float)),
        .row_gradients = memory_aligned(layout->features->table_count, sizeof(float *)),
    };
    if (cpu->scope == NULL || cpu->logits == NULL || cpu->scratch == NULL || cpu->lookups == NULL ||
        cpu->dense_gradient == NULL || cpu->row_gradients == NULL) {
        cpu_destroy(&cpu->base);
        return FAIL(err, STATUS_NO_MEMORY,
                    "out of memory for the model's activations and gradients");
    }
    cpu->scores = cpu->logits + layout->rows_max * layout->result_columns;
    cpu->labels = cpu->scores + layout->rows_max * layout->result_columns;
    cpu->weights = cpu->labels + layout->rows_max;
    *out = &cpu->base;
    return STATUS_OK;
}

static enum status clear_row_gradients(struct cpu_device *cpu, const struct batch *batch,
                                       struct error *err)
{
    const struct device_layout *layout = &cpu->layout;
    size_t floats = 0;
    for (size_t table = 0; table < layout->features->table_count; table++) {
        floats += batch->tables[table].count * layout->table_widths[table];
    }
    buffer_clear(&cpu->gradient_memory);
    float *next = buffer_extend(&cpu->gradient_memory, floats * sizeof(float));
    if (next == NULL) {
        return FAIL(err, STATUS_NO_MEMORY, "out of memory for the gradients of a batch's rows");
    }
    memset(next, 0, floats * sizeof(float));
    for (size_t table = 0; table < layout->features->table_count; table++) {
        cpu->row_gradients[table] = next;
        next += batch->tables[table].count * layout->table_widths[table];
    }
    return STATUS_OK;
}

static enum status grow_scope(struct cpu_device *cpu, size_t floats, struct error *err)
{
    free(cpu->scope);
    cpu->scope_floats = floats + floats / 8;
    cpu->scope = memory_aligned(cpu->scope_floats, sizeof(float));
    if (cpu->scope == NULL) {
        cpu->scope_floats = 0;
        return FAIL(err, STATUS_NO_MEMORY,
                    "out of memory for the entries of a batch's lists; lower their max_length");
    }
    return STATUS_OK;
}

static enum status cpu_begin(struct device *device, const struct device_input *input,
                             struct error *err)
{
    struct cpu_device *cpu = (struct cpu_device *)device;
    if (input->scope_floats > cpu->scope_floats) {
        TRY(grow_scope(cpu, input->scope_floats, err));
    }
    if (input->training) {
        TRY(clear_row_gradients(cpu, input->batch, err));
        cpu->loss_sum = 0;
        cpu->weight = batch_weight(input->batch);
    }
    cpu->input = *input;
    cpu->float_mode = denormals_flush();
    return STATUS_OK;
}

static enum status cpu_end(struct device *device, struct error *err)
{
    (void)err;
    denormals_restore(((struct cpu_device *)device)->float_mode);
    return STATUS_OK;
}

static enum status cpu_finish(struct device *device, struct device_output *output,
                              struct error *err)
{
    (void)err;
    struct cpu_device *cpu = (struct cpu_device *)device;
    *output = (struct device_output){.logits = cpu->logits, .scores = cpu->scores};
    if (cpu->input.training) {
        output->loss_sum = cpu->loss_sum;
        output->weight = cpu->weight;
        output->row_gradients = (const float *const *)cpu->row_gradients;
        output->dense_gradient = cpu->dense_gradient;
    }
    return STATUS_OK;
}

static void cpu_launch(struct device *device, const struct kernel_call *call)
{
    struct cpu_device *cpu = (struct cpu_device *)device;
    double start = cpu->input.seconds == NULL ? 0 : clock_seconds();
    cpu_run(cpu, call);
    if (cpu->input.seconds != NULL) {
        *cpu->input.seconds++ += clock_seconds() - start;
    }
}

const struct device_ops cpu_device_ops = {
    .create = cpu_create,
    .destroy = cpu_destroy,
    .begin = cpu_begin,
    .launch = cpu_launch,
    .end = cpu_end,
    .finish = cpu_finish,
};
