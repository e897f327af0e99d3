/* The kernels of dropout, L2 and clipping. */
#include "trainer/device/cuda/launch.h"

#include "trainer/device/dropout.h"

/* An element of y. A slice has its own mask, in which its rows count from 0. */
static __global__ void drop_out(size_t threads, const gpu_field *fields, const gpu_slice *slices,
                                size_t slice_count, float *scope, kernel_call c)
{
    THREAD(i);
    size_t row = i / c.y.columns, column = i % c.y.columns;
    const gpu_slice slice = slices[slice_with(fields, slices, slice_count, c.y, row)];
    float factor =
        dropout_factor(dropout_make(slice.random_key, c.op, c.amount),
                       (uint32_t)(row - rows_of(fields, slice, c.y).first), (uint32_t)column);
    float value = at(scope, c.x, row, column) * factor;
    at(scope, c.y, row, column) = c.accumulate ? at(scope, c.y, row, column) + value : value;
}

cudaError_t launch_dropout(const gpu_step &s, const kernel_call &c)
{
    return launch(s.stream, drop_out, c.y.rows * c.y.columns, s.fields, s.slices, s.slice_count,
                  s.scope, c);
}

/* An element of [groups][the call's weights]. */
static __global__ void decay(size_t threads, const gpu_slice *groups, kernel_call c,
                             const float *dense, float *gradients, size_t dense_floats)
{
    THREAD(i);
    size_t group = i / c.floats, weight = c.weights + i % c.floats;
    gradients[group * dense_floats + weight] +=
        c.amount * (float)groups[group].weight * dense[weight];
}

cudaError_t launch_decay(const gpu_step &s, const kernel_call &c)
{
    return launch(s.stream, decay, s.group_count * c.floats, s.groups, c, s.dense,
                  s.group_gradients, s.dense_floats);
}

/* A run: how much the batch uses its id. */
static __global__ void weigh_uses(size_t threads, const gpu_run *runs, const gpu_use *uses,
                                  const float *weights, float *sums)
{
    THREAD(i);
    float sum = 0;
    for (uint32_t u = runs[i].first_use; u < runs[i].end_use; u++) {
        sum += weights[uses[u].row] * fabsf(uses[u].value);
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

/* An element of sums[slices][CLIP_SUMS]: every so-manyth of the slice's dense gradients, and of its
 * ids. In doubles, where the square of any float fits. */
static __global__ void sum_squares(size_t threads, const float *dense, size_t dense_floats,
                                   size_t clipped, const gpu_id *ids, size_t id_count,
                                   const float *rows, double *sums)
{
    THREAD(i);
    size_t slice = i / CLIP_SUMS;
    double sum = 0;
    for (size_t k = i % CLIP_SUMS; k < clipped; k += CLIP_SUMS) {
        double value = dense[slice * dense_floats + k];
        sum += value * value;
    }
    for (size_t k = i % CLIP_SUMS; k < id_count; k += CLIP_SUMS) {
        for (size_t column = 0; ids[k].slice == slice && column < ids[k].width; column++) {
            double value = rows[ids[k].gradient + column];
            sum += value * value;
        }
    }
    sums[i] = sum;
}

/* A slice. It leaves its factor in the first of its sums. */
static __global__ void choose_factor(size_t threads, const gpu_slice *slices, float amount,
                                     double *all_sums)
{
    THREAD(slice);
    double *sums = all_sums + slice * CLIP_SUMS;
    double limit = amount * slices[slice].weight, sum = 0;
    for (size_t i = 0; i < CLIP_SUMS; i++) {
        sum += sums[i];
    }
    sums[0] = sqrt(sum) > limit ? limit / sqrt(sum) : 1;
}

/* An element of the step's dense gradient. Running statistics follow the clipped ones. */
static __global__ void shrink_dense(size_t threads, const double *factors, size_t slices,
                                    const float *terms, size_t clipped, float *gradient)
{
    THREAD(i);
    float sum = 0;
    for (size_t slice = 0; slice < slices; slice++) {
        sum += terms[slice * threads + i] * (i < clipped ? (float)factors[slice * CLIP_SUMS] : 1);
    }
    gradient[i] = sum;
}

/* An element of [ids][columns], where no row is wider than that. */
static __global__ void shrink_rows(size_t threads, const double *factors, const gpu_id *ids,
                                   size_t columns, float *gradients)
{
    THREAD(i);
    const gpu_id id = ids[i / columns];
    if (i % columns < id.width) {
        gradients[id.gradient + i % columns] *= (float)factors[(size_t)id.slice * CLIP_SUMS];
    }
}

/* Here the groups are the slices. */
cudaError_t launch_clip(const gpu_step &s, const kernel_call &c)
{
    double *sums = (double *)s.scratch;
    TRY_LAUNCH(launch(s.stream, sum_squares, s.slice_count * CLIP_SUMS, s.group_gradients,
                      s.dense_floats, c.floats, s.ids, s.id_count, s.row_gradients, sums));
    TRY_LAUNCH(launch(s.stream, choose_factor, s.slice_count, s.slices, c.amount, sums));
    TRY_LAUNCH(launch(s.stream, shrink_dense, s.dense_floats, sums, s.slice_count,
                      s.group_gradients, c.floats, s.dense_gradient));
    return launch(s.stream, shrink_rows, s.id_count * s.width_max, sums, s.ids, s.width_max,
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
