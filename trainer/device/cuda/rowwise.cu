/* The kernels of the sigmoid, the softmax, normalizing and mixing. */
#include "trainer/device/cuda/launch.h"

/* An element of y. */
static __global__ void map_elements(size_t threads, float *scope, kernel_call c)
{
    THREAD(i);
    size_t row = i / c.y.columns, column = i % c.y.columns;
    float &y = at(scope, c.y, row, column);
    if (c.kernel == KERNEL_ZERO) {
        y = 0;
    } else if (c.kernel == KERNEL_SIGMOID) {
        float x = at(scope, c.x, row, column);
        float odds = expf(-fabsf(x));
        y = (x < 0 ? odds : 1) / (odds + 1);
    } else {
        at(scope, c.dx, row, column) += at(scope, c.dy, row, column) * y * (1 - y);
    }
}

/* The terms of one softmax: a row, or a segment of a column. */
struct terms {
    size_t row, count;
    bool is_segment;

    __device__ float &of(float *scope, const view &matrix, size_t i) const
    {
        return is_segment ? at(scope, matrix, row + i, 0) : at(scope, matrix, row, i);
    }
};

static __device__ terms terms_of(const gpu_field *fields, const kernel_call &c, size_t row)
{
    if (c.field_count == 0) {
        return {row, c.y.columns, false};
    }
    size_t first = first_entry(fields, c.first_field, row);
    return {first, first_entry(fields, c.first_field, row + 1) - first, true};
}

/* One softmax. */
static __global__ void softmax(size_t threads, const gpu_field *fields, float *scope, kernel_call c)
{
    THREAD(row);
    const terms t = terms_of(fields, c, row);
    float largest = -INFINITY, sum = 0;
    for (size_t i = 0; i < t.count; i++) {
        largest = fmaxf(largest, t.of(scope, c.x, i));
    }
    for (size_t i = 0; i < t.count; i++) {
        sum += t.of(scope, c.y, i) = expf(t.of(scope, c.x, i) - largest);
    }
    for (size_t i = 0; i < t.count; i++) {
        t.of(scope, c.y, i) /= sum;
    }
}

/* One softmax. */
static __global__ void softmax_backward(size_t threads, const gpu_field *fields, float *scope,
                                        kernel_call c)
{
    THREAD(row);
    const terms t = terms_of(fields, c, row);
    float mean = 0;
    for (size_t i = 0; i < t.count; i++) {
        mean += t.of(scope, c.y, i) * t.of(scope, c.dy, i);
    }
    for (size_t i = 0; i < t.count; i++) {
        t.of(scope, c.dx, i) += t.of(scope, c.y, i) * (t.of(scope, c.dy, i) - mean);
    }
}

/* 0 unless the call centers its rows. */
static __device__ float row_mean(float *scope, const kernel_call &c, const view &matrix, size_t row)
{
    float sum = 0;
    for (size_t i = 0; c.centers && i < matrix.columns; i++) {
        sum += at(scope, matrix, row, i);
    }
    return sum / (float)matrix.columns;
}

/* A row. */
static __global__ void normalize_row(size_t threads, float *scope, kernel_call c)
{
    THREAD(row);
    float mean = row_mean(scope, c, c.x, row), squares = 0;
    for (size_t i = 0; i < c.x.columns; i++) {
        squares += (at(scope, c.x, row, i) - mean) * (at(scope, c.x, row, i) - mean);
    }
    float inverse = at(scope, c.saved, row, 0) = 1 / sqrtf(squares + c.epsilon);
    for (size_t i = 0; i < c.x.columns; i++) {
        at(scope, c.y, row, i) = (at(scope, c.x, row, i) - mean) * (c.amount * inverse);
    }
}

/* A row. */
static __global__ void normalize_row_backward(size_t threads, float *scope, kernel_call c)
{
    THREAD(row);
    float mean = row_mean(scope, c, c.dy, row);
    float along =
        dot(&at(scope, c.y, row, 0), &at(scope, c.dy, row, 0), c.y.columns) / (c.amount * c.amount);
    for (size_t i = 0; i < c.x.columns; i++) {
        at(scope, c.dx, row, i) +=
            c.amount * at(scope, c.saved, row, 0) *
            (at(scope, c.dy, row, i) - mean - along * at(scope, c.y, row, i));
    }
}

/* An element of y. */
static __global__ void mix(size_t threads, float *scope, kernel_call c)
{
    THREAD(i);
    size_t row = i / c.y.columns, column = i % c.y.columns;
    float sum = 0;
    for (size_t k = 0; k < c.factor.columns; k++) {
        sum += at(scope, c.factor, row, k) * at(scope, c.x, row, k * c.y.columns + column);
    }
    at(scope, c.y, row, column) = sum;
}

/* An element of dx. */
static __global__ void mix_backward(size_t threads, float *scope, kernel_call c)
{
    THREAD(i);
    size_t row = i / c.x.columns, column = i % c.x.columns;
    at(scope, c.dx, row, column) +=
        at(scope, c.factor, row, column / c.y.columns) * at(scope, c.dy, row, column % c.y.columns);
}

/* An element of dfactor. */
static __global__ void mix_weights_backward(size_t threads, float *scope, kernel_call c)
{
    THREAD(i);
    size_t row = i / c.factor.columns, k = i % c.factor.columns;
    at(scope, c.dfactor, row, k) +=
        dot(&at(scope, c.dy, row, 0), &at(scope, c.x, row, k * c.y.columns), c.y.columns);
}

cudaError_t launch_rowwise(const gpu_step &s, const kernel_call &c)
{
    size_t rows = c.y.rows;
    size_t softmaxes = c.field_count == 0 ? rows : s.rows;
    switch (c.kernel) {
    case KERNEL_SOFTMAX:
        return launch(s.stream, softmax, softmaxes, s.fields, s.scope, c);
    case KERNEL_SOFTMAX_BACKWARD:
        return launch(s.stream, softmax_backward, softmaxes, s.fields, s.scope, c);
    case KERNEL_NORMALIZE:
        return launch(s.stream, normalize_row, rows, s.scope, c);
    case KERNEL_NORMALIZE_BACKWARD:
        return launch(s.stream, normalize_row_backward, rows, s.scope, c);
    case KERNEL_MIX:
        return launch(s.stream, mix, rows * c.y.columns, s.scope, c);
    case KERNEL_MIX_BACKWARD:
        TRY_LAUNCH(launch(s.stream, mix_backward, rows * c.x.columns, s.scope, c));
        return launch(s.stream, mix_weights_backward, rows * c.factor.columns, s.scope, c);
    default:
        return launch(s.stream, map_elements, rows * c.y.columns, s.scope, c);
    }
}
