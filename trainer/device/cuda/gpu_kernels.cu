/* The kernels of lookups and layers. */
#include "trainer/device/cuda/sum_columns.h"

/* An element of y. */
static __global__ void copy(size_t threads, const float *from, view x, float *scope, view y,
                            bool accumulate)
{
    THREAD(i);
    size_t row = i / y.columns, column = i % y.columns;
    float value = from[x.offset + row * x.stride + column];
    at(scope, y, row, column) = accumulate ? at(scope, y, row, column) + value : value;
}

/* One column of a field's table, summed over a row's entries. */
static __device__ float pool(const gpu_field *batch, const float *rows, const gpu_field &field,
                             size_t row, size_t column)
{
    const uint32_t *words = (const uint32_t *)batch;
    const float *floats = (const float *)batch;
    size_t first = field.offsets == 0 ? row : words[field.offsets + row];
    size_t end = field.offsets == 0 ? row + 1 : words[field.offsets + row + 1];
    float sum = 0;
    for (size_t entry = first; entry < end; entry++) {
        float value = field.values == 0 ? 1 : floats[field.values + entry];
        sum += value * rows[field.rows + words[field.slots + entry] * field.width + column];
    }
    return sum;
}

/* An element of [rows][the call's fields][dim_max]. */
static __global__ void embed(size_t threads, const gpu_field *fields, const float *rows,
                             size_t dim_max, float *scope, kernel_call c)
{
    THREAD(i);
    size_t column = i % dim_max, row = i / dim_max / c.field_count;
    const gpu_field field = fields[c.first_field + i / dim_max % c.field_count];
    if (column < field.dim) {
        at(scope, c.y, row, field.column - fields[c.first_field].column + column) =
            pool(fields, rows, field, row, column);
    }
}

/* An element of y. */
static __global__ void linear(size_t threads, const gpu_field *fields, const float *rows,
                              float *scope, kernel_call c)
{
    THREAD(i);
    size_t row = i / c.y.columns, column = i % c.y.columns;
    float sum = 0;
    for (size_t f = c.first_field; f < c.first_field + c.field_count; f++) {
        sum += pool(fields, rows, fields[f], row, fields[f].width - c.y.columns + column);
    }
    at(scope, c.y, row, column) = sum;
}

/* An element of y. */
static __global__ void gather(size_t threads, const gpu_field *fields, const float *rows,
                              float *scope, kernel_call c)
{
    THREAD(i);
    size_t entry = i / c.y.columns, column = i % c.y.columns;
    at(scope, c.y, entry, column) = rows[entry_row(fields, c.first_field, entry) + column];
}

/* An element of sums[runs][columns]: the gradient from those uses that the call has read. */
static __global__ void sum_uses(size_t threads, const gpu_field *fields, const gpu_run *runs,
                                const gpu_use *uses, float *scope, kernel_call c, size_t columns,
                                float *sums)
{
    THREAD(i);
    const gpu_run run = runs[i / columns];
    size_t column = i % columns;
    float sum = 0;
    for (uint32_t u = run.first_use; u < run.end_use; u++) {
        const gpu_use use = uses[u];
        if (use.field < c.first_field || use.field >= c.first_field + c.field_count) {
            continue;
        }
        if (c.kernel == KERNEL_LINEAR_BACKWARD) {
            sum += use.value * at(scope, c.dy, use.row, column);
        } else if (c.kernel == KERNEL_GATHER_BACKWARD) {
            sum += at(scope, c.dy, use.entry, column);
        } else if (column < fields[use.field].dim) {
            size_t first = fields[use.field].column - fields[c.first_field].column;
            sum += use.value * at(scope, c.dy, use.row, first + column);
        }
    }
    sums[i] = sum;
}

/* An element of [ids][columns]. */
static __global__ void sum_runs(size_t threads, const gpu_id *ids, const float *sums,
                                size_t columns, bool is_linear, float *gradients)
{
    THREAD(i);
    const gpu_id id = ids[i / columns];
    size_t column = i % columns;
    if (is_linear ? columns <= id.width : column < id.dim) {
        float sum = 0;
        for (size_t run = id.first_run; run < id.end_run; run++) {
            sum += sums[run * columns + column];
        }
        gradients[id.gradient + (is_linear ? id.width - columns : 0) + column] += sum;
    }
}

static cudaError_t lookup_backward(const gpu_step &s, const kernel_call &c)
{
    bool is_linear = c.kernel == KERNEL_LINEAR_BACKWARD;
    size_t columns = c.kernel == KERNEL_EMBED_BACKWARD ? s.dim_max : c.dy.columns;
    cudaError_t result = launch(s.stream, sum_uses, s.run_count * columns, s.fields, s.runs, s.uses,
                                s.scope, c, columns, s.scratch);
    return result != cudaSuccess ? result
                                 : launch(s.stream, sum_runs, s.id_count * columns, s.ids,
                                          s.scratch, columns, is_linear, s.row_gradients);
}

/* An element of products[dim][rows]. Each vector meets the sum of those before it. */
static __global__ void pair_products(size_t threads, float *scope, kernel_call c, size_t rows,
                                     float *products)
{
    THREAD(i);
    size_t row = i / c.dim, first = i % c.dim;
    float before = 0, sum = 0;
    for (size_t column = first; column < c.x.columns; column += c.dim) {
        float value = at(scope, c.x, row, column);
        sum += value * before;
        before += value;
    }
    products[first * rows + row] = sum;
}

static cudaError_t pairs(const gpu_step &s, const kernel_call &c)
{
    size_t dim = c.x.columns == 0 ? 0 : c.dim;
    cudaError_t result =
        launch(s.stream, pair_products, c.y.rows * dim, s.scope, c, c.y.rows, s.scratch);
    return result != cudaSuccess
               ? result
               : launch(s.stream, sum_columns, c.y.rows, s.scratch,
                        column_sums{dim, c.y.rows, 0, c.y.stride}, nullptr, s.scope + c.y.offset);
}

/* An element of [rows][dim]. A vector's gradient is dy times the sum of the other vectors. */
static __global__ void pairs_backward(size_t threads, float *scope, kernel_call c)
{
    THREAD(i);
    size_t row = i / c.dim, first = i % c.dim;
    float sum = 0;
    for (size_t column = first; column < c.x.columns; column += c.dim) {
        sum += at(scope, c.x, row, column);
    }
    float dy = at(scope, c.dy, row, 0);
    for (size_t column = first; column < c.dx.columns; column += c.dim) {
        float &dx = at(scope, c.dx, row, column);
        dx = (c.accumulate ? dx : 0) + dy * (sum - at(scope, c.x, row, column));
    }
}

/* An element of y. */
static __global__ void multiply(size_t threads, float *scope, kernel_call c)
{
    THREAD(i);
    size_t row = i / c.y.columns, column = i % c.y.columns;
    float value = at(scope, c.x, row, column) * at(scope, c.factor, row, column);
    at(scope, c.y, row, column) = c.accumulate ? at(scope, c.y, row, column) + value : value;
}

/* The column of the dot product of two different vectors. */
static __device__ size_t pair_of(size_t a, size_t b)
{
    return a > b ? a * (a - 1) / 2 + b : b * (b - 1) / 2 + a;
}

/* An element of [rows][vectors][vectors]. Only those below the diagonal have work. */
static __global__ void dots(size_t threads, float *scope, kernel_call c, size_t vectors)
{
    THREAD(i);
    size_t row = i / vectors / vectors, left = i / vectors % vectors, right = i % vectors;
    if (right < left) {
        float sum = 0;
        for (size_t k = 0; k < c.dim; k++) {
            sum += at(scope, c.x, row, left * c.dim + k) * at(scope, c.x, row, right * c.dim + k);
        }
        at(scope, c.y, row, pair_of(left, right)) = sum;
    }
}

/* An element of dx: the sum of the other vectors, each times the gradient of their pair. */
static __global__ void dots_backward(size_t threads, float *scope, kernel_call c)
{
    THREAD(i);
    size_t row = i / c.dx.columns, column = i % c.dx.columns, own = column / c.dim;
    float sum = 0;
    for (size_t other = 0; other < c.x.columns / c.dim; other++) {
        if (other != own) {
            sum += at(scope, c.dy, row, pair_of(own, other)) *
                   at(scope, c.x, row, other * c.dim + column % c.dim);
        }
    }
    at(scope, c.dx, row, column) = c.accumulate ? at(scope, c.dx, row, column) + sum : sum;
}

/* An element of y, which holds the layer's product unless the layer has no inputs. */
static __global__ void activate(size_t threads, float *scope, view y, bool has_product,
                                const float *bias, bool relu)
{
    THREAD(i);
    float &out = at(scope, y, i / y.columns, i % y.columns);
    float value = (has_product ? out : 0) + (bias == nullptr ? 0 : bias[i % y.columns]);
    /* The product with 0 carries NaN and infinity on to the loss. */
    out = relu ? value * 0 + (value > 0 ? value : 0) : value;
}

/* An element of sums[groups][runs][dy.columns]. On the way, dy goes back through any ReLU. */
static __global__ void activate_backward(size_t threads, const gpu_field *fields,
                                         const gpu_slice *groups, size_t runs, float *scope,
                                         kernel_call c, bool relu, float *sums)
{
    THREAD(i);
    const range run = run_of(fields, groups, c.y, runs, i / c.dy.columns);
    size_t column = i % c.dy.columns;
    float sum = 0;
    for (size_t row = run.first; row < run.end; row++) {
        if (relu && !(at(scope, c.y, row, column) > 0)) {
            at(scope, c.dy, row, column) = 0;
        }
        sum += at(scope, c.dy, row, column);
    }
    sums[i] = sum;
}

static cudaError_t layer_backward(const gpu_step &s, const kernel_call &c)
{
    bool only_relu = c.kernel == KERNEL_RELU_BACKWARD;
    size_t runs = runs_for(c.y.rows, s.group_count), sums = s.group_count * c.dy.columns;
    TRY_LAUNCH(launch(s.stream, activate_backward, runs * sums, s.fields, s.groups, runs, s.scope,
                      c, c.relu || only_relu, s.scratch));
    return launch(s.stream, sum_columns, only_relu || c.no_bias ? 0 : sums, s.scratch,
                  column_sums{runs, c.dy.columns, s.dense_floats, 1}, nullptr,
                  s.group_gradients + c.bias);
}

cudaError_t kernels_launch(const gpu_step *step, const kernel_call *the_call)
{
    const gpu_step &s = *step;
    const kernel_call &c = *the_call;
    size_t elements = c.y.rows * c.y.columns;
    switch (c.kernel) {
    case KERNEL_READ_DENSE:
        return launch(s.stream, copy, elements, s.columns,
                      view{c.first_column, c.y.columns, s.dense_count, s.rows, 0, 0}, s.scope, c.y,
                      false);
    case KERNEL_COPY:
        return launch(s.stream, copy, elements, s.scope, c.x, s.scope, c.y, c.accumulate);
    case KERNEL_EMBED:
        return launch(s.stream, embed, c.y.rows * c.field_count * s.dim_max, s.fields, s.table_rows,
                      s.dim_max, s.scope, c);
    case KERNEL_LINEAR:
        return launch(s.stream, linear, elements, s.fields, s.table_rows, s.scope, c);
    case KERNEL_GATHER:
        return launch(s.stream, gather, elements, s.fields, s.table_rows, s.scope, c);
    case KERNEL_GATHER_BACKWARD:
    case KERNEL_EMBED_BACKWARD:
    case KERNEL_LINEAR_BACKWARD:
        return lookup_backward(s, c);
    case KERNEL_PAIRS:
        return pairs(s, c);
    case KERNEL_PAIRS_BACKWARD:
        return launch(s.stream, pairs_backward, c.y.rows * c.dim, s.scope, c);
    case KERNEL_AFFINE:
        return launch(s.stream, activate, elements, s.scope, c.y, c.x.columns > 0,
                      c.no_bias ? nullptr : s.dense + c.bias, c.relu);
    case KERNEL_RELU:
        return launch(s.stream, activate, elements, s.scope, c.y, true, (const float *)nullptr,
                      true);
    case KERNEL_AFFINE_BACKWARD:
    case KERNEL_RELU_BACKWARD:
        return layer_backward(s, c);
    case KERNEL_MULTIPLY:
        return launch(s.stream, multiply, elements, s.scope, c);
    case KERNEL_DROPOUT:
        return launch_dropout(s, c);
    case KERNEL_DOTS: {
        size_t vectors = c.x.columns / c.dim;
        return launch(s.stream, dots, c.y.rows * vectors * vectors, s.scope, c, vectors);
    }
    case KERNEL_DOTS_BACKWARD:
        return launch(s.stream, dots_backward, c.y.rows * c.dx.columns, s.scope, c);
    case KERNEL_NORM:
        return launch_norm(s, c);
    case KERNEL_NORM_BACKWARD:
        return launch_norm_backward(s, c);
    case KERNEL_DECAY:
        return launch_decay(s, c);
    case KERNEL_DECAY_ROWS:
        return launch_decay_rows(s, c);
    case KERNEL_CLIP:
        return launch_clip(s, c);
    case KERNEL_FREEZE:
        return launch_freeze(s, c);
    case KERNEL_ZERO:
    case KERNEL_SIGMOID:
    case KERNEL_SIGMOID_BACKWARD:
    case KERNEL_SOFTMAX:
    case KERNEL_SOFTMAX_BACKWARD:
    case KERNEL_NORMALIZE:
    case KERNEL_NORMALIZE_BACKWARD:
    case KERNEL_MIX:
    case KERNEL_MIX_BACKWARD:
        return launch_rowwise(s, c);
    case KERNEL_BROADCAST:
    case KERNEL_SEGMENT_SUM:
    case KERNEL_SEGMENT_LAST:
    case KERNEL_SEGMENT_LAST_BACKWARD:
    case KERNEL_POSITIONS:
    case KERNEL_POSITIONS_BACKWARD:
    case KERNEL_ATTEND:
    case KERNEL_ATTEND_BACKWARD:
        return launch_segments(s, c);
    case KERNEL_SCORE:
    case KERNEL_LOSS:
    case KERNEL_MATCH:
    case KERNEL_MATCH_LOSS:
    case KERNEL_OUTPUT:
    case KERNEL_COUNT:
        return launch_heads(s, c);
    case KERNEL_NONE:
        break;
    }
    return cudaErrorInvalidValue;
}

/* A parameter. */
static __global__ void optimize(size_t threads, update rule, float *model, const float *gradient)
{
    THREAD(i);
    update_one(&rule, model + rule.first + i, gradient[rule.first + i]);
}

cudaError_t kernels_update(cudaStream_t stream, const update *rule, float *model,
                           const float *gradient)
{
    return launch(stream, optimize, rule->count, *rule, model, gradient);
}
