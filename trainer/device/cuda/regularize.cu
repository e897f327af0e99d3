/* The kernels of dropout, batch norm, L2 and clipping. */
#include "trainer/device/cuda/sum_columns.h"
#include "trainer/device/dropout.h"

/* An element of y. */
static __global__ void drop_out(size_t threads, float *scope, kernel_call c, dropout mask)
{
    THREAD(i);
    size_t row = i / c.y.columns, column = i % c.y.columns;
    float value =
        at(scope, c.x, row, column) * dropout_factor(mask, (uint32_t)row, (uint32_t)column);
    at(scope, c.y, row, column) = c.accumulate ? at(scope, c.y, row, column) + value : value;
}

cudaError_t launch_dropout(const gpu_step &s, const kernel_call &c)
{
    return launch(s.stream, drop_out, c.y.rows * c.y.columns, s.scope, c,
                  dropout_make(s.random_key, c.op, c.amount));
}

/* `moments` is [2][x.columns]: the means, then the variances. */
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
    TERM_SCALE_GRADIENT
};

/* An element of sums[runs of rows][x.columns]. */
static __global__ void sum_terms(size_t threads, float *scope, kernel_call c, size_t rows,
                                 norm_term term, float *sums)
{
    THREAD(i);
    const float *moments = scope + c.moments;
    size_t first = i / c.x.columns * RUN_LENGTH, column = i % c.x.columns;
    float sum = 0;
    for (size_t row = first; row < first + RUN_LENGTH && row < rows; row++) {
        float x = at(scope, c.x, row, column);
        if (term == TERM_VALUE) {
            sum += x;
        } else if (term == TERM_SQUARED_DEVIATION) {
            sum += (x - moments[column]) * (x - moments[column]);
        } else {
            sum += at(scope, c.dy, row, column) * standardized(scope, moments, c, row, column);
        }
    }
    sums[i] = sum;
}

/* out[x.columns] = the sum of `term` over the rows, divided by `divisor`. */
static cudaError_t sum_rows(const gpu_step &s, const kernel_call &c, norm_term term, size_t divisor,
                            float *out)
{
    size_t runs = (s.rows + RUN_LENGTH - 1) / RUN_LENGTH;
    TRY_LAUNCH(
        launch(s.stream, sum_terms, runs * c.x.columns, s.scope, c, s.rows, term, s.scratch));
    return launch(s.stream, sum_columns, c.x.columns, s.scratch, runs, (float)divisor, out,
                  (size_t)1);
}

/* An element of y. */
static __global__ void normalize(size_t threads, float *scope, kernel_call c, const float *dense,
                                 const float *moments)
{
    THREAD(i);
    size_t row = i / c.y.columns, column = i % c.y.columns;
    float value = standardized(scope, moments, c, row, column) * dense[c.weights + column] +
                  dense[c.bias + column];
    /* The product with 0 carries NaN and infinity on to the loss. */
    at(scope, c.y, row, column) = c.relu ? value * 0 + (value > 0 ? value : 0) : value;
}

cudaError_t launch_norm(const gpu_step &s, const kernel_call &c)
{
    float *moments = s.scope + c.moments;
    if (s.training) {
        TRY_LAUNCH(sum_rows(s, c, TERM_VALUE, s.rows, moments));
        TRY_LAUNCH(sum_rows(s, c, TERM_SQUARED_DEVIATION, s.rows, moments + c.x.columns));
    }
    return launch(s.stream, normalize, s.rows * c.y.columns, s.scope, c, s.dense,
                  s.training ? moments : s.dense + c.statistics);
}

/* An element of dx. */
static __global__ void normalize_backward(size_t threads, float *scope, kernel_call c, size_t rows,
                                          const float *dense, const float *gradient)
{
    THREAD(i);
    const float *moments = scope + c.moments;
    size_t row = i / c.dx.columns, column = i % c.dx.columns;
    float shared = gradient[c.bias + column] +
                   standardized(scope, moments, c, row, column) * gradient[c.weights + column];
    float value = dense[c.weights + column] * inverse_deviation(moments, c, column) *
                  (at(scope, c.dy, row, column) - shared / (float)rows);
    at(scope, c.dx, row, column) = c.accumulate ? at(scope, c.dx, row, column) + value : value;
}

/* A running mean or variance. The latter is of the unbiased estimates, of which one row gives none.
 */
static __global__ void track(size_t threads, const float *scope, kernel_call c, size_t rows,
                             float weight, const float *dense, float *gradient)
{
    THREAD(i);
    float unbias = i >= c.x.columns && rows > 1 ? (float)rows / (float)(rows - 1) : 1;
    float pull = rows > 1 ? c.amount * weight : 0;
    gradient[c.statistics + i] = pull * (dense[c.statistics + i] - unbias * scope[c.moments + i]);
}

cudaError_t launch_norm_backward(const gpu_step &s, const kernel_call &c)
{
    TRY_LAUNCH(sum_rows(s, c, TERM_SCALE_GRADIENT, 1, s.dense_gradient + c.weights));
    TRY_LAUNCH(launch(s.stream, normalize_backward, s.rows * c.dx.columns, s.scope, c, s.rows,
                      s.dense, s.dense_gradient));
    return launch(s.stream, track, 2 * c.x.columns, s.scope, c, s.rows, (float)s.weight, s.dense,
                  s.dense_gradient);
}

/* A weight. */
static __global__ void decay(size_t threads, const float *weights, float scale, float *gradients)
{
    THREAD(i);
    gradients[i] += scale * weights[i];
}

cudaError_t launch_decay(const gpu_step &s, const kernel_call &c)
{
    return launch(s.stream, decay, c.floats, s.dense + c.weights, c.amount * (float)s.weight,
                  s.dense_gradient + c.weights);
}

/* A run: how much the batch uses its id. */
static __global__ void weigh_uses(size_t threads, const gpu_run *runs, const gpu_use *uses,
                                  const float *weights, float *sums)
{
    THREAD(i);
    float sum = 0;
    for (uint32_t u = runs[i].first_use; u < runs[i].end_use; u++) {
        sum += (weights == nullptr ? 1 : weights[uses[u].row]) * fabsf(uses[u].value);
    }
    sums[i] = sum;
}

/* An element of [ids][columns], where no row is wider than that. */
static __global__ void decay_rows(size_t threads, const gpu_id *ids, const float *sums,
                                  size_t columns, float strength, const float *rows,
                                  float *gradients)
{
    THREAD(i);
    const gpu_id id = ids[i / columns];
    if (i % columns < id.width) {
        float sum = 0;
        for (size_t run = id.first_run; run < id.end_run; run++) {
            sum += sums[run];
        }
        gradients[id.gradient + i % columns] += strength * sum * rows[id.gradient + i % columns];
    }
}

cudaError_t launch_decay_rows(const gpu_step &s, const kernel_call &c)
{
    TRY_LAUNCH(launch(s.stream, weigh_uses, s.run_count, s.runs, s.uses, s.weights, s.scratch));
    return launch(s.stream, decay_rows, s.id_count * s.width_max, s.ids, s.scratch, s.width_max,
                  c.amount, s.table_rows, s.row_gradients);
}

/* Every so-manyth float of both gradients. In doubles, where the square of any float fits. */
static __global__ void sum_squares(size_t threads, const float *dense, size_t dense_floats,
                                   const float *rows, size_t row_floats, double *sums)
{
    THREAD(first);
    double sum = 0;
    for (size_t i = first; i < dense_floats + row_floats; i += threads) {
        double value = i < dense_floats ? dense[i] : rows[i - dense_floats];
        sum += value * value;
    }
    sums[first] = sum;
}

/* The only thread. It leaves the factor in sums[0]. */
static __global__ void choose_factor(size_t threads, double limit, double *sums)
{
    THREAD(only);
    double sum = 0;
    for (size_t i = 0; i < CLIP_SUMS; i++) {
        sum += sums[i];
    }
    sums[only] = sqrt(sum) > limit ? limit / sqrt(sum) : 1;
}

/* A float of either gradient. */
static __global__ void shrink(size_t threads, const double *factor, float *dense,
                              size_t dense_floats, float *rows)
{
    THREAD(i);
    (i < dense_floats ? dense[i] : rows[i - dense_floats]) *= (float)*factor;
}

cudaError_t launch_clip(const gpu_step &s, const kernel_call &c)
{
    double *sums = (double *)s.scratch;
    TRY_LAUNCH(launch(s.stream, sum_squares, CLIP_SUMS, s.dense_gradient, c.floats, s.row_gradients,
                      s.row_floats, sums));
    TRY_LAUNCH(launch(s.stream, choose_factor, 1, c.amount * s.weight, sums));
    return launch(s.stream, shrink, c.floats + s.row_floats, sums, s.dense_gradient, c.floats,
                  s.row_gradients);
}

/* An element of [ids][dim]. The fields that share an id are frozen together, so it is left to the
 * call for the field of its first use. */
static __global__ void freeze(size_t threads, const gpu_id *ids, const gpu_run *runs,
                              const gpu_use *uses, size_t field, size_t dim, float *gradients)
{
    THREAD(i);
    const gpu_id id = ids[i / dim];
    if (id.first_run < id.end_run && uses[runs[id.first_run].first_use].field == field) {
        gradients[id.gradient + i % dim] = 0;
    }
}

cudaError_t launch_freeze(const gpu_step &s, const kernel_call &c)
{
    return launch(s.stream, freeze, s.id_count * c.dim, s.ids, s.runs, s.uses, c.first_field, c.dim,
                  s.row_gradients);
}
