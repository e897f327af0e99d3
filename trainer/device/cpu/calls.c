#include "trainer/device/cpu/calls.h"

#include "trainer/device/cpu/heads.h"
#include "trainer/device/cpu/multiply.h"

#include <math.h>
#include <string.h>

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
                                  .dim = linear ? call->y.columns : features->tables[table].dim};
        /* If all of a table's fields are empty, its rows may be NULL. */
        if (batch->tables[table].count > 0) {
            size_t column = linear ? lookup->width - lookup->dim : 0;
            lookup->rows = cpu->input.rows[table] + column;
            lookup->gradients = cpu->input.training ? cpu->row_gradients[table] + column : NULL;
        }
    }
    return cpu->lookups;
}

static void multiply(const struct cpu_device *cpu, const struct product *product)
{
    const struct bf16_kernels *bf16 = cpu->input.training ? cpu->bf16 : NULL;
    multiply_matrices(cpu->kernels, bf16_if_quicker(bf16, product), product, cpu->scratch);
}

static void affine(const struct cpu_device *cpu, const struct kernel_call *call)
{
    struct matrix x = cpu_matrix(cpu, call->x);
    struct matrix y = cpu_matrix(cpu, call->y);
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
    struct matrix x = cpu_matrix(cpu, call->x);
    struct matrix dy = cpu_matrix(cpu, call->dy);
    if (call->relu) {
        kernels->relu_backward(cpu_matrix(cpu, call->y), dy);
    }
    if (!call->no_bias) {
        kernels->sum_rows(dy, NULL, cpu->dense_gradient + call->bias);
    }

    /* dweights = transpose(x) * dy */
    struct matrix dweights = {cpu->dense_gradient + call->weights, x.columns, dy.columns,
                              dy.columns};
    if (dy.columns == 1) {
        kernels->sum_rows(x, &dy, dweights.data);
        kernels->outer(dy, cpu->input.dense + call->weights, cpu_matrix(cpu, call->dx),
                       call->accumulate);
        return;
    }
    multiply(cpu, &(struct product){.a = {x.data, 1, x.stride},
                                    .b = {dy.data, dy.stride, 1},
                                    .depth = x.rows,
                                    .c = dweights});

    /* dx = dy * transpose(weights) */
    struct product product = {.a = {dy.data, dy.stride, 1},
                              .b = {cpu->input.dense + call->weights, 1, dy.columns},
                              .depth = dy.columns,
                              .c = cpu_matrix(cpu, call->dx),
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
    struct matrix x = cpu_matrix(cpu, call->x);
    if (cpu->input.training) {
        float *moments = cpu->scope + call->moments;
        cpu->kernels->moments(x, moments, moments + x.columns);
    }
    struct norm norm = norm_of(cpu, call);
    cpu->kernels->norm(x, &norm, cpu_matrix(cpu, call->y), cpu->scratch);
}

static void normalize_backward(const struct cpu_device *cpu, const struct kernel_call *call)
{
    struct matrix x = cpu_matrix(cpu, call->x);
    struct matrix dy = cpu_matrix(cpu, call->dy);
    if (call->relu) {
        cpu->kernels->relu_backward(cpu_matrix(cpu, call->y), dy);
    }
    struct norm norm = norm_of(cpu, call);
    cpu->kernels->norm_backward(x, &norm, dy, cpu_matrix(cpu, call->dx), call->accumulate,
                                cpu->scratch);

    /* The running variance is of the unbiased estimates, of which a single row gives none. */
    const float *running = cpu->input.dense + call->statistics;
    float *gradient = cpu->dense_gradient + call->statistics;
    float pull = x.rows > 1 ? call->amount * (float)cpu->weight : 0;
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
    double limit = call->amount * cpu->weight;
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
    size_t entries = batch_first_entry(field, batch->rows);
    for (size_t entry = 0; entry < entries; entry++) {
        memset(cpu->row_gradients[table] + field->slots[entry] * cpu->layout.table_widths[table], 0,
               call->dim * sizeof(float));
    }
}

static void zero(struct matrix y)
{
    if (y.stride == y.columns) {
        y = (struct matrix){y.data, 1, y.rows * y.columns, 0};
    }
    for (size_t row = 0; row < y.rows; row++) {
        memset(row_of(y, row), 0, y.columns * sizeof(float));
    }
}

static void positions(const struct cpu_device *cpu, const struct kernel_call *call,
                      struct segments segments)
{
    bool backward = call->kernel == KERNEL_POSITIONS_BACKWARD;
    float *parameters = backward ? cpu->dense_gradient : (float *)cpu->input.dense;
    struct matrix vectors = {parameters + call->weights, call->dim, call->y.columns,
                             call->y.columns};
    if (backward) {
        zero(vectors);
    }
    cpu->kernels->positions(vectors, cpu_matrix(cpu, backward ? call->dy : call->y), segments,
                            backward);
}

static struct attention attention_of(const struct kernel_call *call, struct segments segments)
{
    return (struct attention){segments, call->x.entries_of != 0, call->dim, call->amount};
}

void cpu_run(struct cpu_device *cpu, const struct kernel_call *call)
{
    const struct cpu_kernels *kernels = cpu->kernels;
    struct matrix x = cpu_matrix(cpu, call->x);
    struct matrix y = cpu_matrix(cpu, call->y);
    struct matrix dx = cpu_matrix(cpu, call->dx);
    struct matrix dy = cpu_matrix(cpu, call->dy);
    const struct call_matrices on = {x,
                                     y,
                                     dx,
                                     dy,
                                     cpu_matrix(cpu, call->factor),
                                     cpu_matrix(cpu, call->dfactor),
                                     cpu_matrix(cpu, call->saved)};
    struct segments segments = {NULL, y.rows};
    if (call->field_count > 0) {
        segments =
            (struct segments){&cpu->input.batch->fields[call->first_field], cpu->input.batch->rows};
    }
    struct attention attention = attention_of(call, segments);
    switch (call->kernel) {
    case KERNEL_NONE:
        break;
    case KERNEL_ZERO:
        zero(y);
        break;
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
        kernels->multiply(x, on.factor, y, call->accumulate);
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
        kernels->scale(cpu->input.dense + call->weights, call->amount * (float)cpu->weight,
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
        cpu_label_head(cpu, call);
        break;
    case KERNEL_SIGMOID:
        kernels->sigmoid(&on);
        break;
    case KERNEL_SIGMOID_BACKWARD:
        kernels->sigmoid_backward(&on);
        break;
    case KERNEL_SOFTMAX:
        kernels->softmax(&on, segments);
        break;
    case KERNEL_SOFTMAX_BACKWARD:
        kernels->softmax_backward(&on, segments);
        break;
    case KERNEL_NORMALIZE:
        kernels->normalize(&on, call->amount, call->epsilon, call->centers);
        break;
    case KERNEL_NORMALIZE_BACKWARD:
        kernels->normalize_backward(&on, call->amount, call->centers);
        break;
    case KERNEL_MIX:
        kernels->mix(&on);
        break;
    case KERNEL_MIX_BACKWARD:
        kernels->mix_backward(&on);
        break;
    case KERNEL_GATHER:
        kernels->gather(bind_lookups(cpu, call), y, false);
        break;
    case KERNEL_GATHER_BACKWARD:
        kernels->gather(bind_lookups(cpu, call), dy, true);
        break;
    case KERNEL_BROADCAST:
        kernels->broadcast(&on, segments, call->accumulate);
        break;
    case KERNEL_SEGMENT_SUM:
        kernels->segment_sum(&on, segments, call->accumulate);
        break;
    case KERNEL_SEGMENT_LAST:
        kernels->segment_last(&on, segments, false);
        break;
    case KERNEL_SEGMENT_LAST_BACKWARD:
        kernels->segment_last(&on, segments, true);
        break;
    case KERNEL_POSITIONS:
    case KERNEL_POSITIONS_BACKWARD:
        positions(cpu, call, segments);
        break;
    case KERNEL_ATTEND:
        kernels->attend(&on, &attention);
        break;
    case KERNEL_ATTEND_BACKWARD:
        kernels->attend_backward(&on, &attention, cpu->scratch);
        break;
    case KERNEL_MATCH:
        cpu_match(cpu, &on);
        break;
    case KERNEL_MATCH_LOSS:
        cpu_match_loss(cpu, call, &on);
        break;
    case KERNEL_OUTPUT:
        kernels->copy(y, (struct matrix){cpu->logits, y.rows, y.columns, y.columns}, false);
        break;
    case KERNEL_COUNT:
        cpu_count_items(cpu, call->first_field);
        break;
    }
}
