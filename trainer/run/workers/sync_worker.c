#include "trainer/run/workers/sync_worker.h"

#include "common/client/embedded.h"
#include "common/table/weight_unit.h"
#include "trainer/run/workers/dense_sum.h"
#include "trainer/run/workers/slice.h"

#include <stdlib.h>

/* A thread's part of one subtree. */
struct share {
    struct tree_sum *sums; /* For each sparse table. */
    struct transfer fetch;
    struct rows *rows; /* For each table: where its sums lie among the subtree's. */
};

struct part {
    _Alignas(CACHE_LINE_BYTES) size_t first, end; /* The slices that the thread computes. */
    struct share *shares;                         /* For each subtree. */
    struct dense_layout dense[2];                 /* Its blocks. */
    struct dense_sum dense_sum;
    struct buffer terms; /* Of struct tree_term. */
    struct buffer rows;  /* Of the slice that it computes. */
    const float **row_tables;
    struct buffer places;          /* Of its rows in embedded tables. */
    uint32_t *numbers[TABLES_MAX]; /* Into `places`. */
};

static const struct parameters *parameters_of(const struct worker_pool *pool)
{
    return &pool->setup->parameters;
}

static size_t count_subtrees(struct workers workers, struct subtree *subtrees)
{
    size_t count = 0;
    size_t end = workers.first + workers.count;
    for (size_t first = workers.first, span; first < end; first += span, count++) {
        span = tree_span(first, end, workers.all);
        if (subtrees != NULL) {
            subtrees[count] = (struct subtree){.first = first - workers.first, .count = span};
        }
    }
    return count;
}

size_t sync_senders(const struct job *job)
{
    size_t most = 1;
    if (workers_fixed_by(job) == NULL) {
        /* Of any run of leaves, the subtrees grow and then shrink, so no size comes thrice. */
        for (size_t leaves = workers_of(job, 0, 1).all; leaves > 2; leaves = (leaves + 1) / 2) {
            most += 2;
        }
        return most;
    }
    for (size_t rank = 0; rank < job->cluster.trainers; rank++) {
        most = MAX_OF(most, count_subtrees(workers_of(job, rank, 1), NULL));
    }
    return most;
}

static bool read_meanwhile(void *context, size_t thread)
{
    struct worker_pool *pool = context;
    struct stopwatch *stopwatch = &pool->workers[thread].stopwatch;
    stopwatch_lap(stopwatch, STAGE_UPDATE);
    bool has_read = read_ahead_try(&((struct sync_state *)pool->shared)->ahead, pool->feed);
    stopwatch_lap(stopwatch, STAGE_READ);
    return has_read;
}

enum status sync_barrier(struct worker_pool *pool, size_t thread,
                         enum status (*action)(void *pool, struct error *err), struct error *err)
{
    return thread_group_busy_barrier(&pool->group, action, read_meanwhile, thread, err);
}

enum status sync_read(struct worker_pool *pool, size_t thread, struct error *err)
{
    stopwatch_lap(&pool->workers[thread].stopwatch, STAGE_UPDATE);
    TRY(read_ahead_finish(&((struct sync_state *)pool->shared)->ahead, pool->feed, err));
    stopwatch_lap(&pool->workers[thread].stopwatch, STAGE_READ);
    return STATUS_OK;
}

enum status sync_turn(void *context, struct error *err)
{
    struct sync_state *state = ((struct worker_pool *)context)->shared;
    state->slices = read_ahead_turn(&state->ahead);
    state->has_step = state->slices != NULL;
    state->position = state->has_step ? state->slices[0].batch->position : 0;
    (void)err;
    return STATUS_OK;
}

static enum status index_table(const struct slice *slices, size_t count, size_t table,
                               size_t thread, size_t width, struct tree_sum *sum, struct error *err)
{
    size_t entries = 0;
    for (size_t i = 0; i < count; i++) {
        entries += slice_part(&slices[i], table, thread, width).count;
    }
    TRY(tree_sum_reset(sum, width, entries, err));
    for (size_t i = 0; i < count; i++) {
        const struct slice_table *own = &slices[i].tables[table];
        struct rows rows = slice_part(&slices[i], table, thread, width);
        TRY(tree_sum_add(sum, (uint32_t)i, &rows, own->numbers + own->starts[thread], err));
    }
    return STATUS_OK;
}

/* A subtree's first leaf is a multiple of its size, so its own leaves may be counted from 0. */
enum status sync_index(struct worker_pool *pool, size_t thread, struct error *err)
{
    const struct sync_state *state = pool->shared;
    const struct parameters *parameters = parameters_of(pool);
    stopwatch_lap(&pool->workers[thread].stopwatch, STAGE_UPDATE);
    for (size_t s = 0; s < state->subtree_count; s++) {
        const struct subtree *subtree = &state->subtrees[s];
        for (size_t t = 0; t < parameters->sparse_tables; t++) {
            TRY(index_table(state->slices + subtree->first, subtree->count, t, thread,
                            parameters->schema.tables[t].dim,
                            &state->parts[thread].shares[s].sums[t], err));
        }
    }
    stopwatch_lap(&pool->workers[thread].stopwatch, STAGE_FETCH);
    return STATUS_OK;
}

static void list_ids(const struct share *share, size_t tables, struct batch_table *ids)
{
    for (size_t t = 0; t < tables; t++) {
        ids[t] = (struct batch_table){tree_sum_ids(&share->sums[t]), share->sums[t].count};
    }
}

enum status sync_read_own(struct worker_pool *pool, size_t thread, struct error *err)
{
    const struct sync_state *state = pool->shared;
    const struct parameters *parameters = parameters_of(pool);
    struct part *part = &state->parts[thread];
    struct transfer *fetch = &part->shares[0].fetch;
    struct batch_table ids[TABLES_MAX];
    list_ids(&part->shares[0], parameters->sparse_tables, ids);
    TRY(transfer_prepare(fetch, ids, true, READ_TRAINING, err));
    size_t count = 1;
    for (size_t t = 0; t < parameters->schema.count; t++) {
        count += fetch->rows[t].count;
    }
    if (!buffer_reserve(&part->places, count * sizeof(uint32_t))) {
        return FAIL_NO_MEMORY(err);
    }
    uint32_t *next = (uint32_t *)part->places.data;
    for (size_t t = 0; t < parameters->schema.count; next += fetch->rows[t++].count) {
        part->numbers[t] = next;
    }
    embedded_read_part(pool->store->link, parameters->schema.count, fetch->rows, part->numbers,
                       pool->store->is_bf16);
    transfer_read_dense(fetch, state->dense);
    stopwatch_lap(&pool->workers[thread].stopwatch, STAGE_FETCH);
    return STATUS_OK;
}

/* The dense blocks come with the first subtree's rows. */
enum status sync_fetch(struct worker_pool *pool, size_t thread, struct error *err)
{
    const struct sync_state *state = pool->shared;
    const struct parameters *parameters = parameters_of(pool);
    struct part *part = &state->parts[thread];
    stopwatch_lap(&pool->workers[thread].stopwatch, STAGE_UPDATE);
    for (size_t s = 0; s < state->subtree_count; s++) {
        struct share *share = &part->shares[s];
        struct batch_table ids[TABLES_MAX];
        list_ids(share, parameters->sparse_tables, ids);
        share->fetch.step = state->step;
        TRY(transfer_fetch(&share->fetch, ids, s == 0, READ_TRAINING, err));
    }
    return STATUS_OK;
}

enum status sync_await_rows(struct worker_pool *pool, size_t thread, struct error *err)
{
    const struct sync_state *state = pool->shared;
    struct part *part = &state->parts[thread];
    for (size_t s = 0; s < state->subtree_count; s++) {
        TRY(transfer_wait(&part->shares[s].fetch, err));
    }
    transfer_read_dense(&part->shares[0].fetch, state->dense);
    stopwatch_lap(&pool->workers[thread].stopwatch, STAGE_FETCH);
    return STATUS_OK;
}

static size_t rows_of_share(const struct worker_pool *pool, size_t thread, size_t s, size_t table)
{
    const struct part *part = &((const struct sync_state *)pool->shared)->parts[thread];
    size_t sparse_tables = parameters_of(pool)->sparse_tables;
    return table < sparse_tables ? part->shares[s].sums[table].count
                                 : part->dense[table - sparse_tables].blocks;
}

static enum status lay_out(const struct worker_pool *pool, size_t s, struct error *err)
{
    const struct sync_state *state = pool->shared;
    const struct schema *schema = &parameters_of(pool)->schema;
    struct subtree *subtree = &state->subtrees[s];
    struct rows *rows = subtree->sums.rows;
    size_t id_count = 0;
    size_t floats = 0;
    for (size_t t = 0; t < schema->count; t++) {
        rows[t].count = 0;
        for (size_t thread = 0; thread < pool->threads && subtree->weight > 0; thread++) {
            rows[t].count += rows_of_share(pool, thread, s, t);
        }
        id_count += rows[t].count;
        floats += rows[t].count * schema->tables[t].dim;
    }
    if (!buffer_reserve(&subtree->ids, (id_count + 1) * sizeof(uint64_t)) ||
        !buffer_reserve(&subtree->values, (floats + 1) * sizeof(float))) {
        return FAIL_NO_MEMORY(err);
    }
    struct rows next = {(const uint64_t *)subtree->ids.data, (float *)subtree->values.data, 0};
    for (size_t t = 0; t < schema->count; t++) {
        rows[t] = (struct rows){next.ids, next.values, rows[t].count};
        for (size_t thread = 0; thread < pool->threads; thread++) {
            next.count = subtree->weight > 0 ? rows_of_share(pool, thread, s, t) : 0;
            state->parts[thread].shares[s].rows[t] = next;
            next.ids += next.count;
            next.values += next.count * schema->tables[t].dim;
        }
    }
    return STATUS_OK;
}

/* In the same tree as the gradients, as the shards will go on with it. */
static double sum_weights(const struct slice *slices, size_t count, double divisor)
{
    struct weight_sum sum = {0};
    for (size_t i = 0; i < count; i++) {
        weight_sum_add(&sum, (uint32_t)i, slices[i].weight / divisor);
    }
    return weight_sum_total(&sum);
}

/* The shards divide by the weight, so under gradient_scale: sum a smaller one scales all up. */
static double divisor_of(const struct worker_pool *pool)
{
    bool sums = pool->setup->job->train.build_strategy.gradient_scale == SCALE_SUM;
    return sums ? (double)pool->share.all : 1;
}

enum status sync_plan(void *context, struct error *err)
{
    const struct worker_pool *pool = context;
    struct sync_state *state = pool->shared;
    read_ahead_release(&state->ahead);
    for (size_t s = 0; s < state->subtree_count; s++) {
        struct subtree *subtree = &state->subtrees[s];
        const struct slice *slices = state->slices + subtree->first;
        double weight = sum_weights(slices, subtree->count, divisor_of(pool));
        subtree->unit = weight_unit_of(weight * divisor_of(pool));
        subtree->weight = weight / subtree->unit;
        TRY(lay_out(pool, s, err));
    }
    return STATUS_OK;
}

static enum status gather_rows(const struct worker_pool *pool, struct part *part,
                               const struct slice *slice, size_t s, struct error *err)
{
    const struct sync_state *state = pool->shared;
    const struct parameters *parameters = parameters_of(pool);
    size_t floats = 1;
    for (size_t t = 0; t < parameters->sparse_tables; t++) {
        floats += slice->batch->tables[t].count * parameters->schema.tables[t].dim;
    }
    if (!buffer_reserve(&part->rows, floats * sizeof(float))) {
        return FAIL_NO_MEMORY(err);
    }
    float *rows = (float *)part->rows.data;
    for (size_t t = 0; t < parameters->sparse_tables; t++) {
        size_t width = parameters->schema.tables[t].dim;
        for (size_t owner = 0; owner < pool->threads; owner++) {
            slice_gather(slice, t, owner, width, state->parts[owner].shares[s].fetch.values[t],
                         rows);
        }
        part->row_tables[t] = rows;
        rows += slice->batch->tables[t].count * width;
    }
    return STATUS_OK;
}

/* Nearly always the device's own. Running statistics must stay means, whatever the divisor. */
static enum status dense_gradient_in(const struct worker_pool *pool, struct device_worker *worker,
                                     double unit, const float **gradient, struct error *err)
{
    const struct parameters *parameters = parameters_of(pool);
    *gradient = worker->output.dense_gradient;
    if (worker->output.unit != unit || divisor_of(pool) != 1) {
        *gradient = memcpy(worker->dense, *gradient, parameters->dense_floats * sizeof(float));
        weight_unit_convert(worker->dense, parameters->dense_floats, worker->output.unit, unit);
        dense_divide(&parameters->dense[1], worker->dense, (float)divisor_of(pool));
    }
    return gradient_is_sound(*gradient, parameters->dense_floats)
               ? STATUS_OK
               : FAIL(err, STATUS_DIVERGED, "an update to 'dense' is not finite, or is too large");
}

static enum status compute_slice(struct worker_pool *pool, size_t thread, size_t index, size_t s,
                                 struct error *err)
{
    const struct sync_state *state = pool->shared;
    struct part *part = &state->parts[thread];
    struct device_worker *worker = &pool->workers[thread];
    struct slice *slice = &state->slices[index];
    double unit = state->subtrees[s].unit;
    const float *dense = NULL;
    TRY(dense_sum_keep(&part->dense_sum, err));
    if (slice->weight > 0) {
        TRY(gather_rows(pool, part, slice, s, err));
        TRY(device_worker_launch(pool, thread, slice->batch, part->row_tables, state->dense, err));
        TRY(device_worker_collect(pool, thread, slice->batch, err));
        TRY(slice_keep_gradients(slice, parameters_of(pool), &worker->output, unit, err));
        TRY(dense_gradient_in(pool, worker, unit, &dense, err));
    } else if (slice->batch->rows > 0) {
        progress_add(pool->progress, slice->batch, &(struct program_output){0});
    }
    dense_sum_add(&part->dense_sum, pool->share.first + index, dense);
    stopwatch_lap(&worker->stopwatch, STAGE_REDUCE);
    return STATUS_OK;
}

static void publish_ids(const struct worker_pool *pool, const struct part *part, size_t s)
{
    const struct parameters *parameters = parameters_of(pool);
    const struct share *share = &part->shares[s];
    for (size_t t = 0; t < parameters->schema.count; t++) {
        if (share->rows[t].count > 0) {
            memcpy((uint64_t *)share->rows[t].ids,
                   part->shares[t < parameters->sparse_tables ? s : 0].fetch.rows[t].ids,
                   share->rows[t].count * sizeof(uint64_t));
        }
    }
}

enum status sync_compute(struct worker_pool *pool, size_t thread, struct error *err)
{
    const struct sync_state *state = pool->shared;
    struct part *part = &state->parts[thread];
    stopwatch_lap(&pool->workers[thread].stopwatch, STAGE_FETCH);
    part->dense_sum.count = 0;
    for (size_t s = 0; s < state->subtree_count; s++) {
        const struct subtree *subtree = &state->subtrees[s];
        size_t end = MIN_OF(part->end, subtree->first + subtree->count);
        publish_ids(pool, part, s);
        for (size_t i = MAX_OF(part->first, subtree->first); i < end; i++) {
            TRY(compute_slice(pool, thread, i, s, err));
        }
    }
    return STATUS_OK;
}

/* The threads' dense sums that lie in the subtree. */
static size_t list_dense_terms(const struct worker_pool *pool, size_t s, struct tree_term *terms)
{
    const struct sync_state *state = pool->shared;
    size_t first = pool->share.first + state->subtrees[s].first;
    size_t count = 0;
    for (size_t thread = 0; thread < pool->threads; thread++) {
        const struct dense_sum *sum = &state->parts[thread].dense_sum;
        for (const struct tree_term *term = sum->terms; term < sum->terms + sum->count; term++) {
            if (term->values != NULL && term->leaf - first < state->subtrees[s].count) {
                terms[count++] = *term;
            }
        }
    }
    return count;
}

static void sum_blocks(const struct dense_layout *layout, const struct tree_term *flat,
                       size_t count, struct tree_term *terms, float *blocks)
{
    float scratch[TREE_DEPTH_MAX * DENSE_BLOCK_FLOATS];
    for (size_t block = 0; block < layout->blocks; block++, blocks += DENSE_BLOCK_FLOATS) {
        struct dense_block place = dense_block_at(layout, block);
        for (size_t i = 0; i < count; i++) {
            terms[i] = (struct tree_term){flat[i].values + place.offset, flat[i].leaf};
        }
        tree_add_vectors(terms, count, place.floats, scratch, blocks);
        memset(blocks + place.floats, 0, (DENSE_BLOCK_FLOATS - place.floats) * sizeof(float));
    }
}

const struct rows *sync_sum(struct worker_pool *pool, size_t thread, size_t s)
{
    const struct sync_state *state = pool->shared;
    const struct parameters *parameters = parameters_of(pool);
    struct part *part = &state->parts[thread];
    struct share *share = &part->shares[s];
    stopwatch_lap(&pool->workers[thread].stopwatch, STAGE_COMPUTE);
    struct tree_term *terms = (struct tree_term *)part->terms.data;
    size_t count = list_dense_terms(pool, s, terms);
    for (size_t t = 0; t < parameters->schema.count && count > 0; t++) {
        if (t < parameters->sparse_tables) {
            tree_sum_write(&share->sums[t], share->rows[t].values);
        } else {
            sum_blocks(&part->dense[t - parameters->sparse_tables], terms, count, terms + count,
                       share->rows[t].values);
        }
    }
    stopwatch_lap(&pool->workers[thread].stopwatch, STAGE_REDUCE);
    return share->rows;
}

enum status sync_write_own(struct worker_pool *pool, size_t thread, struct error *err)
{
    const struct sync_state *state = pool->shared;
    return embedded_write_part(pool->store->link, sync_sum(pool, thread, 0),
                               state->parts[thread].numbers, pool->store->is_bf16, err);
}

struct send_request sync_send_of(const struct worker_pool *pool, size_t s)
{
    const struct sync_state *state = pool->shared;
    const struct subtree *subtree = &state->subtrees[s];
    return (struct send_request){.kind = WRITE_GRADIENT,
                                 .worker = s,
                                 .leaf = pool->share.first + subtree->first,
                                 .sequence = state->position,
                                 .weight = subtree->weight,
                                 .weight_unit = subtree->unit};
}

/* Threads beyond the count of slices compute none. They have the time to read ahead. */
static void assign_slices(struct part *part, size_t thread, size_t threads, size_t slices)
{
    size_t computing = MAX_OF(MIN_OF(threads, slices), 1);
    part->first = MIN_OF(thread * slices / computing, slices);
    part->end = MIN_OF((thread + 1) * slices / computing, slices);
}

static enum status init_part(const struct worker_pool *pool, size_t thread, struct error *err)
{
    const struct sync_state *state = pool->shared;
    const struct parameters *parameters = parameters_of(pool);
    struct part *part = &state->parts[thread];
    assign_slices(part, thread, pool->threads, pool->share.count);
    part->dense_sum.floats = parameters->dense_floats;
    part->shares = calloc(state->subtree_count + 1, sizeof *part->shares);
    part->row_tables = calloc(parameters->schema.count, sizeof *part->row_tables);
    if (part->shares == NULL || part->row_tables == NULL ||
        !buffer_reserve(&part->terms, 2 * (pool->share.count + 1) * sizeof(struct tree_term))) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = 0; i < COUNT_OF(part->dense); i++) {
        TRY(dense_layout_select(&parameters->dense[i], thread, state->ahead.division,
                                &part->dense[i], err));
    }
    for (struct share *share = part->shares; share < part->shares + state->subtree_count; share++) {
        share->sums = calloc(parameters->schema.count, sizeof *share->sums);
        share->rows = calloc(parameters->stored.count, sizeof *share->rows);
        if (share->sums == NULL || share->rows == NULL) {
            return FAIL_NO_MEMORY(err);
        }
        TRY(transfer_init(&share->fetch, pool->store, err));
        share->fetch.dense = part->dense;
    }
    return STATUS_OK;
}

enum status sync_init(struct worker_pool *pool, bool writes_rows, struct error *err)
{
    struct sync_state *state = pool->shared = memory_aligned(1, sizeof *state);
    if (state == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    state->step = pool->first_step;
    state->ahead = (struct read_ahead){.parameters = parameters_of(pool),
                                       .division = {pool->threads, writes_rows},
                                       .count = pool->share.count};
    state->dense = memory_aligned(parameters_of(pool)->dense_floats, sizeof(float));
    state->parts = memory_aligned(pool->threads, sizeof *state->parts);
    state->subtrees = calloc(DENSE_SUMS_MAX, sizeof *state->subtrees);
    if (!state->dense || !state->parts || !state->subtrees) {
        return FAIL_NO_MEMORY(err);
    }
    TRY(read_ahead_init(&state->ahead, pool->setup->features, pool->share.slice_rows, err));
    TRY(transfer_init(&state->barrier, pool->store, err));
    state->subtree_count = count_subtrees(pool->share, state->subtrees);
    for (size_t s = 0; s < state->subtree_count; s++) {
        TRY(transfer_init(&state->subtrees[s].sums, pool->store, err));
    }
    for (size_t thread = 0; thread < pool->threads; thread++) {
        TRY(init_part(pool, thread, err));
    }
    return STATUS_OK;
}

static void fini_part(struct part *part, size_t subtrees, size_t tables)
{
    for (size_t s = 0; part->shares != NULL && s < subtrees; s++) {
        struct share *share = &part->shares[s];
        for (size_t t = 0; share->sums != NULL && t < tables; t++) {
            tree_sum_fini(&share->sums[t]);
        }
        transfer_fini(&share->fetch);
        free(share->sums);
        free(share->rows);
    }
    for (size_t i = 0; i < COUNT_OF(part->dense); i++) {
        dense_layout_fini(&part->dense[i]);
    }
    dense_sum_fini(&part->dense_sum);
    buffer_fini(&part->terms);
    buffer_fini(&part->rows);
    buffer_fini(&part->places);
    free((void *)part->row_tables);
    free(part->shares);
}

void sync_fini(struct worker_pool *pool)
{
    struct sync_state *state = pool->shared;
    for (size_t thread = 0; state->parts != NULL && thread < pool->threads; thread++) {
        fini_part(&state->parts[thread], state->subtree_count, parameters_of(pool)->schema.count);
    }
    for (size_t s = 0; s < state->subtree_count; s++) {
        transfer_fini(&state->subtrees[s].sums);
        buffer_fini(&state->subtrees[s].ids);
        buffer_fini(&state->subtrees[s].values);
    }
    read_ahead_fini(&state->ahead);
    transfer_fini(&state->barrier);
    free(state->subtrees);
    free(state->parts);
    free(state->dense);
    free(state);
}
