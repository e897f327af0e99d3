#include "trainer/run/workers/device_worker.h"

#include <math.h>

enum status device_worker_launch(struct worker_pool *pool, size_t worker, const struct batch *batch,
                                 const float *const *rows, const float *dense, struct error *err)
{
    struct program_input input = {batch, rows, dense};
    stopwatch_lap(&pool->workers[worker].stopwatch, STAGE_FETCH);
    TRY(program_start_training(pool->program, worker, &input, err));
    stopwatch_lap(&pool->workers[worker].stopwatch, STAGE_COMPUTE);
    return STATUS_OK;
}

/* A model can be ruined long before its loss overflows. The first batch sets the scale, since
 * unscaled inputs or labels make any loss large; squared errors also vary far more. */
enum status device_worker_check_loss(const struct worker_pool *pool, struct device_worker *worker,
                                     struct error *err)
{
    const struct program_output *output = &worker->output;
    if (!isfinite(output->loss_sum)) {
        return FAIL(err, STATUS_DIVERGED, "the loss is %s",
                    isnan(output->loss_sum) ? "NaN" : "infinite");
    }
    double loss = output->weight > 0 ? output->loss_sum / output->weight : 0;
    const struct features *features = pool->setup->features;
    double growth_max = 1e5;
    for (size_t i = 0; i < features->label_count; i++) {
        growth_max = features->labels[i].regression ? 1e16 : growth_max;
    }
    worker->first_loss = worker->first_loss > 0 ? worker->first_loss : loss;
    if (loss > growth_max * fmax(worker->first_loss, 1)) {
        return FAIL(err, STATUS_DIVERGED, "the loss has grown from %.3g to %.3g",
                    worker->first_loss, loss);
    }
    return STATUS_OK;
}

enum status device_worker_collect(struct worker_pool *pool, size_t worker,
                                  const struct batch *batch, struct error *err)
{
    struct program_output *output = &pool->workers[worker].output;
    TRY(program_finish(pool->program, worker, output, err));
    TRY(device_worker_check_loss(pool, &pool->workers[worker], err));
    if (batch->rows > 0) {
        progress_add(pool->progress, batch, output);
    }
    stopwatch_lap(&pool->workers[worker].stopwatch, STAGE_COMPUTE);
    return STATUS_OK;
}
