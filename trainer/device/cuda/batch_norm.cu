/* The kernels of batch norm. In training each slice has moments of its own: [2][x.columns], the
 * means and then the variances. */
#include "trainer/device/cuda/sum_columns.h"

static __device__ float inverse_deviation(const float *moments, const kernel_call &c, size_t column)
{
    float variance = moments[c.x.columns + column];
    return 1 / sqrtf((variance < 0 ? 0 : variance) + NORM_EPSILON);
}

static __device__ float standardized(float *scope, const float *moments, const kernel_call &c,
                                     size_t row, size_t column)
{
    return (at(scope, c.x, row, column) - moments[column]) * inverse_deviation(moments, c, column);
}

enum norm_term {
    TERM_VALUE,
    TERM_SQUARED_DEVIATION,
    TERM_SHIFT_GRADIENT, /* On the way, dy goes back through any ReLU. */
    TERM_SCALE_GRADIENT
};

/* An element of sums[slices][runs][x.columns]. */
static __global__ void sum_terms(size_t threads, const gpu_field *fields, const gpu_slice *slices,
                                 size_t runs, float *scope, kernel_call c, norm_term term,
                                 float *sums)
{
    THREAD(i);
    size_t column = i % c.x.columns;
    const range run = run_of(fields, slices, c.x, runs, i / c.x.columns);
    const float *moments = scope + c.moments + i / c.x.columns / runs * 2 * c.x.columns;
    float sum = 0;
    for (size_t row = run.first; row < run.end; row++) {
        float x = at(scope, c.x, row, column);
        if (term == TERM_VALUE) {
            sum += x;
        } else if (term == TERM_SQUARED_DEVIATION) {
            sum += (x - moments[column]) * (x - moments[column]);
        } else if (term == TERM_SCALE_GRADIENT) {
            sum += at(scope, c.dy, row, column) * standardized(scope, moments, c, row, column);
        } else if (c.relu && !(at(scope, c.y, row, column) > 0)) {
            at(scope, c.dy, row, column) = 0;
        } else {
            sum += at(scope, c.dy, row, column);
        }
    }
    sums[i] = sum;
}

/* The floats of the scratch that sum_rows needs. */
static size_t term_floats(const gpu_step &s, const kernel_call &c)
{
    return s.slice_count * runs_for(s.rows, s.slice_count) * c.x.columns;
}

/* Sets one half of each of out[slices][2][x.columns]: a moment's mean, or a gradient's sum. */
static cudaError_t sum_rows(const gpu_step &s, const kernel_call &c, norm_term term, float *out)
{
    size_t runs = runs_for(s.rows, s.slice_count);
    TRY_LAUNCH(launch(s.stream, sum_terms, term_floats(s, c), s.fields, s.slices, runs, s.scope, c,
                      term, s.scratch));
    return launch(s.stream, sum_columns, s.slice_count * c.x.columns, s.scratch,
                  column_sums{runs, c.x.columns, 2 * c.x.columns, 1},
                  term <= TERM_SQUARED_DEVIATION ? s.slices : nullptr, out);
}

/* An element of y. */
static __global__ void normalize(size_t threads, const gpu_field *fields, const gpu_slice *slices,
                                 size_t slice_count, float *scope, kernel_call c,
                                 const float *dense, const float *all_moments)
{
    THREAD(i);
    size_t row = i / c.y.columns, column = i % c.y.columns;
    const float *moments =
        all_moments + slice_with(fields, slices, slice_count, c.x, row) * 2 * c.x.columns;
    float value = standardized(scope, moments, c, row, column) * dense[c.weights + column] +
                  dense[c.bias + column];
    /* The product with 0 carries NaN and infinity on to the loss. */
    at(scope, c.y, row, column) = c.relu ? value * 0 + (value > 0 ? value : 0) : value;
}

/* A step that only scores has one slice. */
cudaError_t launch_norm(const gpu_step &s, const kernel_call &c)
{
    float *moments = s.scope + c.moments;
    if (s.training) {
        TRY_LAUNCH(sum_rows(s, c, TERM_VALUE, moments));
        TRY_LAUNCH(sum_rows(s, c, TERM_SQUARED_DEVIATION, moments + c.x.columns));
    }
    return launch(s.stream, normalize, s.rows * c.y.columns, s.fields, s.slices, s.slice_count,
                  s.scope, c, s.dense, s.training ? moments : s.dense + c.statistics);
}

/* An element of dx. Each slice's `sums` are the gradients of the shift, and then of the scale. */
static __global__ void normalize_backward(size_t threads, const gpu_field *fields,
                                          const gpu_slice *slices, size_t slice_count, float *scope,
                                          kernel_call c, const float *dense, const float *sums)
{
    THREAD(i);
    size_t row = i / c.dx.columns, column = i % c.dx.columns;
    size_t slice = slice_with(fields, slices, slice_count, c.x, row);
    const float *moments = scope + c.moments + slice * 2 * c.x.columns;
    const float *own = sums + slice * 2 * c.x.columns;
    float shared =
        own[column] + standardized(scope, moments, c, row, column) * own[c.x.columns + column];
    float value = dense[c.weights + column] * inverse_deviation(moments, c, column) *
                  (at(scope, c.dy, row, column) - shared / (float)slices[slice].rows);
    at(scope, c.dx, row, column) = c.accumulate ? at(scope, c.dx, row, column) + value : value;
}

/* An element of [groups][2][x.columns]: the gradients of a shift and a running mean, or of a scale
 * and a running variance. That is of the unbiased estimates, of which one row gives none. */
static __global__ void sum_slices(size_t threads, const gpu_slice *slices, size_t group_slices,
                                  const float *scope, kernel_call c, const float *dense,
                                  const float *sums, float *gradients, size_t dense_floats)
{
    THREAD(i);
    size_t floats = 2 * c.x.columns, group = i / floats, own = i % floats;
    bool is_second = own >= c.x.columns;
    float learned = 0, measured = 0;
    for (size_t slice = group * group_slices; slice < (group + 1) * group_slices; slice++) {
        size_t rows = slices[slice].rows;
        float unbias = is_second && rows > 1 ? (float)rows / (float)(rows - 1) : 1;
        float pull = rows > 1 ? c.amount * (float)slices[slice].weight : 0;
        measured +=
            pull * (dense[c.statistics + own] - unbias * scope[c.moments + slice * floats + own]);
        learned += sums[slice * floats + own];
    }
    float *gradient = gradients + group * dense_floats;
    gradient[is_second ? c.weights + own - c.x.columns : c.bias + own] = learned;
    gradient[c.statistics + own] = measured;
}

cudaError_t launch_norm_backward(const gpu_step &s, const kernel_call &c)
{
    float *sums = s.scratch + term_floats(s, c);
    TRY_LAUNCH(sum_rows(s, c, TERM_SHIFT_GRADIENT, sums));
    TRY_LAUNCH(sum_rows(s, c, TERM_SCALE_GRADIENT, sums + c.x.columns));
    TRY_LAUNCH(launch(s.stream, normalize_backward, s.rows * c.dx.columns, s.fields, s.slices,
                      s.slice_count, s.scope, c, s.dense, sums));
    return launch(s.stream, sum_slices, s.group_count * 2 * c.x.columns, s.slices,
                  s.slice_count / s.group_count, s.scope, c, s.dense, sums, s.group_gradients,
                  s.dense_floats);
}
