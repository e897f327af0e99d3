#include "trainer/run/workers/step_sum.h"

#include "common/table/weight_unit.h"

double step_sum_unit(const struct worker_pool *pool, size_t slot)
{
    double weight = 0;
    for (size_t i = 0; i < pool->threads; i++) {
        if (pool->workers[i].batches[slot]->rows > 0) {
            weight += pool->workers[i].output.weight;
        }
    }
    return weight_unit_of(weight);
}

static enum status sum_rows(struct step_sum *sum, const struct worker_pool *pool, size_t slot,
                            double unit, double *weight, struct error *err)
{
    const struct parameters *parameters = &pool->setup->parameters;
    for (size_t t = 0; t < parameters->sparse_tables; t++) {
        TRY(tree_sum_reset(&sum->tables[t], parameters->schema.tables[t].dim, 0, err));
    }
    for (size_t i = 0; i < pool->threads; i++) {
        const struct batch *batch = pool->workers[i].batches[slot];
        const struct program_output *output = &pool->workers[i].output;
        if (batch->rows == 0) {
            continue;
        }
        for (size_t t = 0; t < parameters->sparse_tables; t++) {
            struct rows gradient = {batch->tables[t].ids, (float *)output->row_gradients[t],
                                    batch->tables[t].count};
            weight_unit_convert(gradient.values, gradient.count * sum->tables[t].width,
                                output->unit, unit);
            TRY(tree_sum_add(&sum->tables[t], 0, &gradient, NULL, err));
        }
        *weight += output->weight / unit;
    }
    return STATUS_OK;
}

/* The shards divide by the sum of the sends' weights, so a smaller weight scales every table up.
 * Running statistics must stay means, and are scaled back down. */
static void scale_by_workers(const struct worker_pool *pool, struct transfer *push, double *weight)
{
    const struct parameters *parameters = &pool->setup->parameters;
    double workers = (double)(pool->setup->job->cluster.trainers * pool->threads);
    *weight /= workers;
    for (size_t t = parameters->sparse_tables + 1; t < parameters->schema.count; t++) {
        for (size_t i = 0; i < push->rows[t].count * DENSE_BLOCK_FLOATS; i++) {
            push->rows[t].values[i] /= (float)workers;
        }
    }
}

enum status step_sum_send(struct step_sum *sum, const struct worker_pool *pool, size_t slot,
                          const float *dense, struct transfer *push, struct error *err)
{
    struct send_request send = {.kind = WRITE_GRADIENT,
                                .sequence = pool->workers[0].batches[slot]->position,
                                .weight_unit = step_sum_unit(pool, slot)};
    TRY(sum_rows(sum, pool, slot, send.weight_unit, &send.weight, err));
    struct batch_table ids[TABLES_MAX];
    const float *values[TABLES_MAX];
    for (size_t t = 0; t < pool->setup->parameters.sparse_tables; t++) {
        struct rows rows;
        TRY(tree_sum_result(&sum->tables[t], &rows, err));
        ids[t] = (struct batch_table){.ids = rows.ids, .count = rows.count};
        values[t] = rows.values;
    }
    TRY(transfer_point_at(push, ids, values, dense, err));
    if (pool->setup->job->train.build_strategy.gradient_scale == SCALE_SUM) {
        scale_by_workers(pool, push, &send.weight);
    }
    transfer_send(push, &send);
    return STATUS_OK;
}

void step_sum_fini(struct step_sum *sum)
{
    for (size_t t = 0; t < COUNT_OF(sum->tables); t++) {
        tree_sum_fini(&sum->tables[t]);
    }
}
