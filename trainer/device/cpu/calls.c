#include "trainer/device/cpu/calls.h"

#include "trainer/device/cpu/multiply.h"

#include <math.h>
#include <string.h>

static struct matrix matrix_of(const struct cpu_device *cpu, struct view view)
{
    return (struct matrix){cpu->scope + view.offset, cpu->input.batch->rows, view.columns,
                           view.stride};
}

static void read_dense(const struct cpu_device *cpu, size_t first_column, struct matrix y)
{
    if (y.columns > 0) {
        struct matrix x = {(float *)cpu->input.batch->dense + first_column, y.rows, y.columns,
                           features_dense_width(cpu->layout.features)};
        cpu->kernels->copy(x, y, false);
    }
}

static const struct lookup *bind_lookups(struct cpu_device *cpu, const struct kernel_call *call)
{
    const struct features *features = cpu->layout.features;
    const struct batch *batch = cpu->input.batch;
    bool linear = call->kernel == KERNEL_LINEAR || call->kernel == KERNEL_LINEAR_BACKWARD;
    for (size_t i = 0; i < call->field_count; i++) {
        size_t table = features->fields[call->first_field + i].table;
        struct lookup *lookup = &cpu->lookups[i];
        *lookup = (struct lookup){.field = batch->fields[call->first_field + i],
                                  .width = cpu->layout.table_widths[table],
                                  .dim = linear ? 1 : features->tables[table].dim};
        /* If all of a table's fields are empty, its rows may be NULL. */
        if (batch->tables[table].count > 0) {
            size_t column = linear ? lookup->width - 1 : 0;
            lookup->rows = cpu->input.rows[table] + column;
            lookup->gradients = cpu->input.training ? cpu->row_gradients[table] + column : NULL;
        }
    }
    return cpu->lookups;
}

static void multiply(const struct cpu_device *cpu, const struct product *product)
{
    multiply_matrices(cpu->kernels, cpu->input.training ? cpu->bf16 : NULL, product, cpu->scratch);
}

static void affine(const struct cpu_device *cpu, const struct kernel_call *call)
{
    struct matrix x = matrix_of(cpu, call->x);
    struct matrix y = matrix_of(cpu, call->y);
    const float *weights = cpu->input.dense + call->weights;
    const float *bias = call->no_bias ? NULL : cpu->input.dense + call->bias;
    if (y.columns == 1) {
        cpu->kernels->dot(x, weights, bias == NULL ? 0 : *bias, call->relu, y);
        return;
    }
    struct product product = {.a = {x.data, x.stride, 1},
                              .b = {weights, y.columns, 1},
                              .depth = x.columns,
                              .c = y,
                              .bias = bias,
                              .relu = call->relu};
    multiply(cpu, &product);
}

static void affine_backward(const struct cpu_device *cpu, const struct kernel_call *call)
{
    const struct cpu_kernels *kernels = cpu->kernels;
    struct matrix x = matrix_of(cpu, call->x);
    struct matrix dy = matrix_of(cpu, call->dy);
    if (call->relu) {
        kernels->relu_backward(matrix_of(cpu, call->y), dy);
    }
    if (!call->no_bias) {
        kernels->sum_rows(dy, NULL, cpu->dense_gradient + call->bias);
    }

    /* dweights = transpose(x) * dy */
    struct matrix dweights = {cpu->dense_gradient + call->weights, x.columns, dy.columns,
                              dy.columns};
    if (dy.columns == 1) {
        kernels->sum_rows(x, &dy, dweights.data);
    } else {
        struct product product = {.a = {x.data, 1, x.stride},
                                  .b = {dy.data, dy.stride, 1},
                                  .depth = x.rows,
                                  .c = dweights};
        multiply(cpu, &product);
    }

    /* dx = dy * transpose(weights) */
    struct product product = {.a = {dy.data, dy.stride, 1},
                              .b = {cpu->input.dense + call->weights, 1, dy.columns},
                              .depth = dy.columns,
                              .c = matrix_of(cpu, call->dx),
                              .accumulate = call->accumulate};
    multiply(cpu, &product);
}

/* As in the fused kernels, the product with 0 carries NaN and infinity on to the loss. */
static void relu(struct matrix y)
{
    for (size_t row = 0; row < y.rows; row++) {
        float *values = y.data + row * y.stride;
        for (size_t i = 0; i < y.columns; i++) {
            values[i] = values[i] * 0 + (values[i] > 0 ? values[i] : 0);
        }
    }
}

static void score(struct cpu_device *cpu, const struct kernel_call *call)
{
    const struct batch *batch = cpu->input.batch;
    cpu->loss = (struct loss){.rows = batch->rows,
                              .logits = cpu->scope + call->x.offset,
                              .labels = call->kernel == KERNEL_LOSS ? batch->labels : NULL,
                              .weights = batch->weights,
                              .scores = cpu->scope + call->y.offset,
                              .gradients = cpu->scope + call->dx.offset,
                              .regression = call->regression};
    cpu->kernels->loss(&cpu->loss);
}

static struct norm norm_of(const struct cpu_device *cpu, const struct kernel_call *call)
{
    const float *dense = cpu->input.dense;
    const float *mean = cpu->input.training ? cpu->scope + call->moments : dense + call->statistics;
    return (struct norm){.mean = mean,
                         .variance = mean + call->x.columns,
                         .scale = dense + call->weights,
                         .shift = dense + call->bias,
                         .dscale = cpu->dense_gradient + call->weights,
                         .dshift = cpu->dense_gradient + call->bias,
                         .relu = call->relu};
}

static void normalize(const struct cpu_device *cpu, const struct kernel_call *call)
{
    struct matrix x = matrix_of(cpu, call->x);
    if (cpu->input.training) {
        float *moments = cpu->scope + call->moments;
        cpu->kernels->moments(x, moments, moments + x.columns);
    }
    struct norm norm = norm_of(cpu, call);
    cpu->kernels->norm(x, &norm, matrix_of(cpu, call->y), cpu->scratch);
}

static void normalize_backward(const struct cpu_device *cpu, const struct kernel_call *call)
{
    struct matrix x = matrix_of(cpu, call->x);
    struct matrix dy = matrix_of(cpu, call->dy);
    if (call->relu) {
        cpu->kernels->relu_backward(matrix_of(cpu, call->y), dy);
    }
    struct norm norm = norm_of(cpu, call);
    cpu->kernels->norm_backward(x, &norm, dy, matrix_of(cpu, call->dx), call->accumulate,
                                cpu->scratch);

    /* The running variance is of the unbiased estimates, of which a single row gives none. */
    const float *running = cpu->input.dense + call->statistics;
    float *gradient = cpu->dense_gradient + call->statistics;
    float pull = x.rows > 1 ? call->amount * (float)cpu->loss.weight_sum : 0;
    float unbias = x.rows > 1 ? (float)x.rows / (float)(x.rows - 1) : 0;
    for (size_t i = 0; i < x.columns; i++) {
        gradient[i] = pull * (running[i] - norm.mean[i]);
        gradient[x.columns + i] = pull * (running[x.columns + i] - unbias * norm.variance[i]);
    }
}

static void decay_rows(const struct cpu_device *cpu, float strength)
{
    const struct features *features = cpu->layout.features;
    const struct batch *batch = cpu->input.batch;
    for (size_t i = 0; i < features->field_count; i++) {
        size_t table = features->fields[i].table;
        size_t width = cpu->layout.table_widths[table];
        struct lookup lookup = {batch->fields[i], cpu->input.rows[table], cpu->row_gradients[table],
                                width, width};
        cpu->kernels->decay_rows(&lookup, batch->weights, batch->rows, strength);
    }
}

static void clip(const struct cpu_device *cpu, const struct kernel_call *call)
{
    const struct cpu_kernels *kernels = cpu->kernels;
    float *dense = cpu->dense_gradient;
    float *rows = (float *)cpu->gradient_memory.data;
    size_t row_floats = cpu->gradient_memory.size / sizeof(float);
    double limit = call->amount * cpu->loss.weight_sum;
    double norm =
        sqrt(kernels->sum_squares(dense, call->floats) + kernels->sum_squares(rows, row_floats));
    if (norm > limit) {
        kernels->scale(dense, (float)(limit / norm), dense, call->floats, false);
        kernels->scale(rows, (float)(limit / norm), rows, row_floats, false);
    }
}

static void freeze(const struct cpu_device *cpu, const struct kernel_call *call)
{
    const struct batch *batch = cpu->input.batch;
    const struct batch_field *field = &batch->fields[call->first_field];
    size_t table = cpu->layout.features->fields[call->first_field].table;
    size_t entries = field->offsets == NULL ? batch->rows : field->offsets[batch->rows];
    for (size_t entry = 0; entry < entries; entry++) {
        memset(cpu->row_gradients[table] + field->slots[entry] * cpu->layout.table_widths[table], 0,
               call->dim * sizeof(float));
    }
}

void cpu_run(struct cpu_device *cpu, const struct kernel_call *call)
{
    const struct cpu_kernels *kernels = cpu->kernels;
    struct matrix x = matrix_of(cpu, call->x);
    struct matrix y = matrix_of(cpu, call->y);
    struct matrix dx = matrix_of(cpu, call->dx);
    struct matrix dy = matrix_of(cpu, call->dy);
    switch (call->kernel) {
    case KERNEL_READ_DENSE:
        read_dense(cpu, call->first_column, y);
        break;
    case KERNEL_COPY:
        kernels->copy(x, y, call->accumulate);
        break;
    case KERNEL_EMBED:
        kernels->embed(bind_lookups(cpu, call), call->field_count, y);
        break;
    case KERNEL_EMBED_BACKWARD:
        kernels->embed_backward(bind_lookups(cpu, call), call->field_count, dy);
        break;
    case KERNEL_LINEAR:
        kernels->linear(bind_lookups(cpu, call), call->field_count, y);
        break;
    case KERNEL_LINEAR_BACKWARD:
        kernels->linear_backward(bind_lookups(cpu, call), call->field_count, dy);
        break;
    case KERNEL_PAIRS:
        kernels->pairs(x, call->dim, y);
        break;
    case KERNEL_PAIRS_BACKWARD:
        kernels->pairs_backward(x, call->dim, dy, dx, call->accumulate, cpu->scratch);
        break;
    case KERNEL_AFFINE:
        affine(cpu, call);
        break;
    case KERNEL_AFFINE_BACKWARD:
        affine_backward(cpu, call);
        break;
    case KERNEL_RELU:
        relu(y);
        break;
    case KERNEL_RELU_BACKWARD:
        kernels->relu_backward(y, dy);
        break;
    case KERNEL_MULTIPLY:
        kernels->multiply(x, matrix_of(cpu, call->factor), y, call->accumulate);
        break;
    case KERNEL_DROPOUT:
        kernels->dropout(x, dropout_make(cpu->input.random_key, call->op, call->amount), y,
                         call->accumulate);
        break;
    case KERNEL_DOTS:
        kernels->dots(x, call->dim, y);
        break;
    case KERNEL_DOTS_BACKWARD:
        kernels->dots_backward(x, call->dim, dy, dx, call->accumulate, cpu->scratch);
        break;
    case KERNEL_NORM:
        normalize(cpu, call);
        break;
    case KERNEL_NORM_BACKWARD:
        normalize_backward(cpu, call);
        break;
    case KERNEL_DECAY:
        kernels->scale(cpu->input.dense + call->weights, call->amount * (float)cpu->loss.weight_sum,
                       cpu->dense_gradient + call->weights, call->floats, true);
        break;
    case KERNEL_DECAY_ROWS:
        decay_rows(cpu, call->amount);
        break;
    case KERNEL_CLIP:
        clip(cpu, call);
        break;
    case KERNEL_FREEZE:
        freeze(cpu, call);
        break;
    case KERNEL_SCORE:
    case KERNEL_LOSS:
        score(cpu, call);
        break;
    }
}
