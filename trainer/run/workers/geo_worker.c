/* Geo mode, for slow networks. A trainer reads a period's batches ahead, fetches all their rows in
 * one request, trains on that local copy, and trades the differences in one more. The optimizer's
 * state travels with the rows, so nothing outlives a period, and nothing is lost with a trainer. */
#include "common/table/tree_sum.h"
#include "common/table/writes.h"
#include "trainer/run/workers/worker_pool.h"

#include <stdlib.h>

struct geo_state {
    /* The period being read. Changed only while all workers meet. */
    size_t turns, data_rows;
    uint64_t batches;
    bool is_full;
    uint64_t step;         /* Of the job, at the last trade. */
    struct buffer *queues; /* For each worker, a struct batch * for each turn. */
    struct tree_sum ids[TABLES_MAX];
    struct batch_table wanted[TABLES_MAX];

    struct table *copy[TABLES_MAX];
    struct transfer base;  /* The rows as they were fetched. */
    struct transfer trade; /* The same rows' differences. */
};

static struct batch *batch_at(const struct geo_state *state, size_t worker, size_t turn)
{
    return ((struct batch *const *)state->queues[worker].data)[turn];
}

/* Notes the ids of the turn that every worker has just read. */
static enum status add_turn(void *context, struct error *err)
{
    struct worker_pool *pool = context;
    struct geo_state *state = pool->shared;
    const struct job_train *train = &pool->setup->job->train;
    size_t id_count = 0;
    for (size_t t = 0; t < pool->setup->parameters.sparse_tables; t++) {
        for (size_t i = 0; i < pool->threads; i++) {
            const struct batch *batch = batch_at(state, i, state->turns);
            struct rows ids = {batch->tables[t].ids, NULL,
                               batch->rows ? batch->tables[t].count : 0};
            TRY(tree_sum_add(&state->ids[t], 0, &ids, NULL, err));
        }
        id_count += state->ids[t].count;
    }
    for (size_t i = 0; i < pool->threads; i++) {
        state->data_rows += batch_at(state, i, state->turns)->rows;
        state->batches += batch_at(state, i, state->turns)->rows > 0;
    }
    state->is_full =
        ++state->turns == train->geo_steps || MAX_OF(id_count, state->data_rows) >= train->geo_rows;
    return STATUS_OK;
}

static enum status fetch_copy(void *context, struct error *err)
{
    struct worker_pool *pool = context;
    struct geo_state *state = pool->shared;
    const struct parameters *parameters = &pool->setup->parameters;
    for (size_t t = 0; t < parameters->sparse_tables; t++) {
        state->wanted[t] = (struct batch_table){tree_sum_ids(&state->ids[t]), state->ids[t].count};
    }
    TRY(transfer_fetch(&state->base, state->wanted, true, READ_WHOLE, err));
    TRY(transfer_wait(&state->base, err));
    for (size_t t = 0; t < parameters->schema.count; t++) {
        table_clear(state->copy[t]);
        TRY(table_write(state->copy[t], &(struct table_update){.kind = WRITE_WHOLE},
                        &state->base.rows[t], err));
    }
    return STATUS_OK;
}

static enum status trade(void *context, struct error *err)
{
    struct worker_pool *pool = context;
    struct geo_state *state = pool->shared;
    const struct schema *schema = &pool->setup->parameters.schema;
    TRY(transfer_prepare(&state->trade, state->wanted, true, READ_WHOLE, err));
    for (size_t t = 0; t < schema->count; t++) {
        const struct rows *rows = &state->trade.rows[t];
        size_t width = table_spec_floats(&schema->tables[t]);
        table_read(state->copy[t], READ_WHOLE, rows);
        size_t end = schema->tables[t].averaged ? 0 : rows->count * width;
        for (size_t row = 0; row < end; row += width) {
            for (size_t at = row; at < row + schema->tables[t].dim; at++) {
                rows->values[at] -= state->base.values[t][at];
            }
        }
    }
    transfer_send(&state->trade,
                  &(struct send_request){.kind = WRITE_TRADE,
                                         .sequence = batch_at(state, 0, state->turns - 1)->position,
                                         .steps = state->batches,
                                         .weight = (double)pool->setup->job->cluster.trainers});
    TRY(transfer_wait(&state->trade, err));
    state->step = state->trade.call->replies[0]->step_reply.step;
    for (size_t t = 0; t < schema->count; t++) {
        TRY(tree_sum_reset(&state->ids[t], 0, 0, err));
    }
    state->turns = state->data_rows = state->batches = 0;
    state->is_full = false;
    return thread_group_check(&pool->group, err);
}

/* STATUS_END if the data ran out, which it does for all workers on the same turn. */
static enum status read_period(struct worker_pool *pool, size_t index, struct error *err)
{
    struct geo_state *state = pool->shared;
    struct buffer *queue = &state->queues[index];
    while (!state->is_full) {
        if (queue->size / sizeof(struct batch *) == state->turns) {
            struct batch *batch = NULL;
            if (!buffer_reserve(queue, queue->size + sizeof(struct batch *)) ||
                !(batch = batch_create(pool->setup->features, pool->share.slice_rows))) {
                return FAIL_NO_MEMORY(err);
            }
            buffer_append(queue, &batch, sizeof(struct batch *));
        }
        TRY(feed_next(pool->feed, index, batch_at(state, index, state->turns), err));
        TRY(thread_group_barrier(&pool->group, add_turn, err));
    }
    return STATUS_OK;
}

/* Hogwild, on the local copy. */
static enum status train(struct worker_pool *pool, size_t index, size_t turn, struct error *err)
{
    const struct geo_state *state = pool->shared;
    const struct schema *schema = &pool->setup->parameters.schema;
    const struct batch *batch = batch_at(state, index, turn);
    struct device_worker *worker = &pool->workers[index];
    struct transfer *fetch = &worker->fetches[0];
    TRY(transfer_prepare(fetch, batch->tables, true, READ_TRAINING, err));
    for (size_t t = 0; t < schema->count; t++) {
        table_read(state->copy[t], READ_TRAINING, &fetch->rows[t]);
    }
    transfer_read_dense(fetch, worker->dense);
    TRY(device_worker_launch(pool, index, batch, fetch->values, worker->dense, err));
    TRY(device_worker_collect(pool, index, batch, err));

    const struct program_output *output = &worker->output;
    TRY(transfer_point_at(&worker->push, batch->tables, output->row_gradients,
                          output->dense_gradient, err));
    TRY(rows_check_sound(schema, WRITE_GRADIENT, worker->push.rows, err));
    for (size_t t = 0; t < schema->count && output->weight > 0; t++) {
        struct table_update update = {.kind = WRITE_GRADIENT,
                                      .scale = (float)(output->unit / output->weight),
                                      .step = state->step + turn * pool->threads + index + 1};
        TRY(table_write(state->copy[t], &update, &worker->push.rows[t], err));
    }
    return STATUS_OK;
}

static enum status work(void *context, size_t index, struct error *err)
{
    struct worker_pool *pool = context;
    const struct geo_state *state = pool->shared;
    struct stopwatch *stopwatch = &pool->workers[index].stopwatch;
    for (enum status status = STATUS_OK; status != STATUS_END;) {
        status = read_period(pool, index, err);
        if (status != STATUS_OK && status != STATUS_END) {
            return status;
        }
        if (state->turns == 0) {
            break;
        }
        stopwatch_lap(stopwatch, STAGE_READ);
        TRY(thread_group_barrier(&pool->group, fetch_copy, err));
        stopwatch_lap(stopwatch, STAGE_FETCH);
        for (size_t turn = 0; turn < state->turns; turn++) {
            if (pool->group.failure != STATUS_OK) {
                TRY(thread_group_check(&pool->group, err));
            }
            if (batch_at(state, index, turn)->rows > 0) {
                TRY(train(pool, index, turn, err));
            }
            stopwatch_lap(stopwatch, STAGE_UPDATE);
        }
        TRY(thread_group_barrier(&pool->group, trade, err));
        stopwatch_lap(stopwatch, STAGE_UPDATE);
    }
    return STATUS_OK;
}

static enum status init(struct worker_pool *pool, struct error *err)
{
    const struct schema *schema = &pool->setup->parameters.schema;
    struct geo_state *state = pool->shared = calloc(1, sizeof *state);
    if (state == NULL || (state->queues = calloc(pool->threads, sizeof *state->queues)) == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    state->step = pool->first_step;
    for (size_t t = 0; t < schema->count; t++) {
        /* The copy lasts one period. The servers apply the limits, and round, at the trade. */
        struct table_spec spec = schema->tables[t];
        spec.precision = spec.ttl = spec.max_rows = spec.admit_after = spec.fade_steps = 0;
        if ((state->copy[t] = table_create(&spec)) == NULL) {
            return FAIL_NO_MEMORY(err);
        }
    }
    TRY(transfer_init(&state->base, pool->store, err));
    return transfer_init(&state->trade, pool->store, err);
}

static void fini(struct worker_pool *pool)
{
    struct geo_state *state = pool->shared;
    for (size_t i = 0; state->queues != NULL && i < pool->threads; i++) {
        for (size_t turn = 0; turn < state->queues[i].size / sizeof(struct batch *); turn++) {
            batch_destroy(batch_at(state, i, turn));
        }
        buffer_fini(&state->queues[i]);
    }
    for (size_t t = 0; t < TABLES_MAX; t++) {
        tree_sum_fini(&state->ids[t]);
        table_destroy(state->copy[t]);
    }
    transfer_fini(&state->base);
    transfer_fini(&state->trade);
    free(state->queues);
    free(state);
}

const struct mode geo_mode = {.init = init, .fini = fini, .work = work};
