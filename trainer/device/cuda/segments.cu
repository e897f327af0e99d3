/* The kernels that work on each row's entries. */
#include "trainer/device/cuda/launch.h"

/* The entries of one of the batch's rows. */
struct segment {
    size_t row, first, end;
};

static __device__ segment segment_at(const gpu_field *fields, const kernel_call &c, size_t row)
{
    return {row, first_entry(fields, c.first_field, row),
            first_entry(fields, c.first_field, row + 1)};
}

static __device__ segment segment_with(const gpu_field *fields, const kernel_call &c, size_t rows,
                                       size_t entry)
{
    size_t low = 0;
    for (size_t high = rows; high - low > 1;) {
        size_t middle = (low + high) / 2;
        (first_entry(fields, c.first_field, middle) <= entry ? low : high) = middle;
    }
    return segment_at(fields, c, low);
}

/* An element of y, which has the entries. */
static __global__ void fill_entries(size_t threads, const gpu_field *fields, size_t rows,
                                    float *scope, kernel_call c, const float *dense)
{
    THREAD(i);
    size_t entry = i / c.y.columns, column = i % c.y.columns;
    const segment own = segment_with(fields, c, rows, entry);
    float &y = at(scope, c.y, entry, column);
    if (c.kernel == KERNEL_POSITIONS) {
        y = dense[c.weights + (own.end - 1 - entry) * c.y.columns + column];
    } else if (c.kernel == KERNEL_BROADCAST || entry + 1 == own.end) {
        y = (c.accumulate ? y : 0) + at(scope, c.x, own.row, column);
    }
}

/* An element of y, which has the rows. */
static __global__ void pool_entries(size_t threads, const gpu_field *fields, float *scope,
                                    kernel_call c)
{
    THREAD(i);
    size_t column = i % c.y.columns;
    const segment own = segment_at(fields, c, i / c.y.columns);
    bool only_last = c.kernel == KERNEL_SEGMENT_LAST && own.end > own.first;
    float sum = c.accumulate ? at(scope, c.y, own.row, column) : 0;
    for (size_t entry = only_last ? own.end - 1 : own.first; entry < own.end; entry++) {
        sum += at(scope, c.x, entry, column);
    }
    at(scope, c.y, own.row, column) = sum;
}

/* An element of one group's gradient of the weights. */
static __global__ void positions_backward(size_t threads, const gpu_field *fields,
                                          const gpu_slice *groups, float *scope, kernel_call c,
                                          float *gradients, size_t dense_floats)
{
    THREAD(i);
    size_t floats = c.dim * c.y.columns, position = i % floats / c.y.columns;
    const gpu_slice group = groups[i / floats];
    float sum = 0;
    for (size_t row = group.first_row; row < group.first_row + group.rows; row++) {
        const segment own = segment_at(fields, c, row);
        if (position < own.end - own.first) {
            sum += at(scope, c.dy, own.end - 1 - position, i % c.y.columns);
        }
    }
    gradients[i / floats * dense_floats + c.weights + i % floats] = sum;
}

/* The entries that a query reads. */
static __device__ segment keys_of(const gpu_field *fields, const kernel_call &c, size_t rows,
                                  size_t query)
{
    if (c.x.entries_of == 0) {
        return segment_at(fields, c, query);
    }
    segment own = segment_with(fields, c, rows, query);
    own.end = query + 1;
    return own;
}

/* Where the weights of the head that has this column start, in a query's row of `saved`. */
static __device__ size_t weights_at(const kernel_call &c, size_t column)
{
    return column / c.dim * (c.saved.columns / (c.x.columns / c.dim));
}

/* One head of one query. It sets the weights, or the scores' gradients in `dscores`, which is
 * shaped like them. */
static __global__ void attention_weights(size_t threads, const gpu_field *fields, size_t rows,
                                         float *scope, kernel_call c, float *dscores)
{
    THREAD(i);
    size_t heads = c.x.columns / c.dim, query = i / heads, column = i % heads * c.dim;
    const segment keys = keys_of(fields, c, rows, query);
    size_t count = keys.end - keys.first;
    float *weights = &at(scope, c.saved, query, weights_at(c, column));
    if (c.kernel == KERNEL_ATTEND_BACKWARD) {
        const float *dy = &at(scope, c.dy, query, column);
        float mean = dot(dy, &at(scope, c.y, query, column), c.dim);
        for (size_t k = 0; k < count; k++) {
            float dweight =
                dot(dy, &at(scope, c.factor, keys.first + k, c.x.columns + column), c.dim);
            dscores[query * c.saved.columns + weights_at(c, column) + k] =
                c.amount * weights[k] * (dweight - mean);
        }
        return;
    }
    float largest = -INFINITY, sum = 0;
    for (size_t k = 0; k < count; k++) {
        weights[k] = c.amount * dot(&at(scope, c.x, query, column),
                                    &at(scope, c.factor, keys.first + k, column), c.dim);
        largest = fmaxf(largest, weights[k]);
    }
    for (size_t k = 0; k < count; k++) {
        sum += weights[k] = expf(weights[k] - largest);
    }
    for (size_t k = 0; k < count; k++) {
        weights[k] /= sum;
    }
}

/* An element of y, from the values; or of dx, from the keys. */
static __global__ void attention_sum(size_t threads, const gpu_field *fields, size_t rows,
                                     float *scope, kernel_call c, const float *dscores)
{
    THREAD(i);
    size_t query = i / c.x.columns, column = i % c.x.columns;
    const segment keys = keys_of(fields, c, rows, query);
    bool backward = c.kernel == KERNEL_ATTEND_BACKWARD;
    const float *weights =
        (backward ? dscores + query * c.saved.columns : &at(scope, c.saved, query, 0)) +
        weights_at(c, column);
    float sum = backward ? at(scope, c.dx, query, column) : 0;
    for (size_t entry = keys.first; entry < keys.end; entry++) {
        sum += weights[entry - keys.first] *
               at(scope, c.factor, entry, backward ? column : c.x.columns + column);
    }
    at(scope, backward ? c.dx : c.y, query, column) = sum;
}

/* One column of one entry's key, and of its value. */
static __global__ void attention_keys_backward(size_t threads, const gpu_field *fields, size_t rows,
                                               float *scope, kernel_call c, const float *dscores)
{
    THREAD(i);
    size_t entry = i / c.x.columns, column = i % c.x.columns;
    const segment own = segment_with(fields, c, rows, entry);
    size_t weight = weights_at(c, column) + entry - own.first;
    size_t first = c.x.entries_of == 0 ? own.row : entry;
    size_t end = c.x.entries_of == 0 ? own.row + 1 : own.end;
    float dkey = 0, dvalue = 0;
    for (size_t query = first; query < end; query++) {
        dkey += dscores[query * c.saved.columns + weight] * at(scope, c.x, query, column);
        dvalue += at(scope, c.saved, query, weight) * at(scope, c.dy, query, column);
    }
    at(scope, c.dfactor, entry, column) += dkey;
    at(scope, c.dfactor, entry, c.x.columns + column) += dvalue;
}

static cudaError_t attend(const gpu_step &s, const kernel_call &c)
{
    TRY_LAUNCH(launch(s.stream, attention_weights, c.x.rows * (c.x.columns / c.dim), s.fields,
                      s.rows, s.scope, c, s.scratch));
    TRY_LAUNCH(launch(s.stream, attention_sum, c.x.rows * c.x.columns, s.fields, s.rows, s.scope, c,
                      s.scratch));
    size_t keys = c.kernel == KERNEL_ATTEND_BACKWARD ? c.factor.rows : 0;
    return launch(s.stream, attention_keys_backward, keys * c.x.columns, s.fields, s.rows, s.scope,
                  c, s.scratch);
}

cudaError_t launch_segments(const gpu_step &s, const kernel_call &c)
{
    size_t elements = c.y.rows * c.y.columns;
    switch (c.kernel) {
    case KERNEL_SEGMENT_SUM:
    case KERNEL_SEGMENT_LAST:
        return launch(s.stream, pool_entries, elements, s.fields, s.scope, c);
    case KERNEL_POSITIONS_BACKWARD:
        return launch(s.stream, positions_backward, s.group_count * c.dim * c.y.columns, s.fields,
                      s.groups, s.scope, c, s.group_gradients, s.dense_floats);
    case KERNEL_ATTEND:
    case KERNEL_ATTEND_BACKWARD:
        return attend(s, c);
    default:
        return launch(s.stream, fill_entries, elements, s.fields, s.rows, s.scope, c, s.dense);
    }
}
