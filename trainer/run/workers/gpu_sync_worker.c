#include "trainer/run/workers/gpu_sync_worker.h"

#include "common/base/clock.h"
#include "common/client/embedded.h"
#include "common/table/weight_unit.h"
#include "trainer/run/workers/gpu_batch.h"
#include "trainer/run/workers/peers.h"
#include "trainer/run/workers/resident.h"

#include <stdio.h>
#include <stdlib.h>

/* What a trainer says of a step. Trainers that share a communicator must all take the same steps,
 * so their votes travel with the gradient, and each acts on any trainer's. */
enum vote {
    VOTE_STEP = 1,      /* It has slices for this step, if only empty ones. */
    VOTE_NEXT_STEP = 2, /* And for the next. */
    VOTE_PUBLISH = 4,
    VOTE_STOP = 8
};

/* It changes only in the barriers' actions. */
struct gpu_sync {
    struct places places;
    struct resident resident;
    struct peers peers;
    bool is_resident, has_peers;
    float *dense; /* As fetched, unless they are resident. */

    struct gpu_batch ring[RING_SLOTS];
    struct gpu_batch *now, *next; /* `now` is NULL until the first is ready. */
    struct gpu_batch *written;    /* Its gradients are for the threads to write. */
    uint64_t step;
    uint64_t since_ms; /* When the last collective began. */
    unsigned votes;
    double last_unit; /* Of the gradients that came down last. */
    struct transfer push;
    enum status failure; /* Of a step that was claimed, and must still end. */
    struct error cause;
};

size_t gpu_sync_slices(const struct job *job, size_t rank)
{
    size_t gpus = job->train.devices.count;
    return (workers_of(job, rank, 1).count + gpus - 1) / gpus;
}

/* A thread that drives a GPU spins while it waits, so it keeps a core. */
size_t gpu_sync_threads(const struct job *job, size_t rank, size_t cores)
{
    size_t spare = cores - MIN_OF(cores, job->train.devices.count);
    size_t useful = MIN_OF(workers_of(job, rank, 1).count, JOB_THREADS_MAX);
    return job->train.threads != 0 ? job->train.threads : MAX_OF(MIN_OF(spare, useful), 1);
}

/* A failure in a collective may be that of another trainer, of which the servers know more. */
static enum status explain(struct gpu_sync *state, enum status status, struct error *err)
{
    return state->has_peers ? peers_explain(&state->peers, state->since_ms, status, err) : status;
}

/* Rank 0 may evaluate while the job is held, and allocating CUDA memory beside a collective can
 * deadlock, so its GPUs sit the hold out. */
static enum status await_release(const struct worker_pool *pool, struct error *err)
{
    const struct gpu_sync *state = pool->shared;
    const struct session *session = &pool->store->session;
    bool must_wait = replicas_nccl_ranks(state->places.replicas) > 0 && session->join.rank == 0 &&
                     session->eval_steps > 0;
    while (must_wait && state->step >= session->hold_step) {
        TRY(places_check(pool, err));
        clock_sleep_ms(1);
    }
    return STATUS_OK;
}

static enum status launch(void *context, struct error *err)
{
    struct worker_pool *pool = context;
    struct gpu_sync *state = pool->shared;
    TRY(places_check(pool, err));
    TRY(await_release(pool, err));
    places_train(&state->places, state->now->steps, state->dense, state->now->weight,
                 !state->has_peers);
    return STATUS_OK;
}

/* The next step has been read, so this one's votes are known. */
static enum status vote(void *context, struct error *err)
{
    struct worker_pool *pool = context;
    struct gpu_sync *state = pool->shared;
    (void)err;
    gpu_batch_deal(state->next);
    if (state->now == NULL) {
        return STATUS_OK;
    }
    bool publishes = state->is_resident && pool->store->is_remote &&
                     resident_must_publish(&state->resident, state->step);
    state->votes = (state->now->has_ended ? 0 : VOTE_STEP) |
                   (state->next->has_ended ? 0 : VOTE_NEXT_STEP) | (publishes ? VOTE_PUBLISH : 0) |
                   (pool->group.should_stop ? VOTE_STOP : 0);
    state->since_ms = clock_ms();
    if (state->has_peers) {
        places_sum(&state->places, state->votes);
    }
    return STATUS_OK;
}

/* The other trainers' weights are not known yet, and seldom call for another unit than the last. */
static enum status lay_out(void *context, struct error *err)
{
    struct gpu_sync *state = ((struct worker_pool *)context)->shared;
    double unit = state->has_peers ? state->last_unit : weight_unit_of(state->next->weight);
    if (gpu_batch_lay_out(state->next, unit)) {
        return STATUS_OK;
    }
    return explain(state, places_reserve(&state->places, state->next->steps, err), err);
}

static enum status prepare_next(struct worker_pool *pool, size_t thread, struct error *err)
{
    const struct gpu_sync *state = pool->shared;
    struct stopwatch *stopwatch = &pool->workers[thread].stopwatch;
    TRY(gpu_batch_read(state->next, thread, state->now != NULL, err));
    TRY(thread_group_barrier(&pool->group, vote, err));
    stopwatch_lap(stopwatch, STAGE_READ);
    TRY(gpu_batch_index(state->next, thread, err));
    TRY(thread_group_barrier(&pool->group, lay_out, err));
    TRY(gpu_batch_pack(state->next, thread, err));
    stopwatch_lap(stopwatch, STAGE_FETCH);
    return STATUS_OK;
}

static void turn(struct gpu_sync *state)
{
    state->written = state->now;
    state->now = state->next;
    state->next = &state->ring[(size_t)(state->now - state->ring + 1) % RING_SLOTS];
}

/* Only among peers does a trainer with no data take a step: the others may have some. */
static enum status begin(void *context, struct error *err)
{
    struct worker_pool *pool = context;
    struct gpu_sync *state = pool->shared;
    TRY(gpu_batch_upload(state->next, err));
    turn(state);
    state->votes = state->has_peers || !state->now->has_ended ? VOTE_NEXT_STEP : 0;
    return STATUS_OK;
}

/* Running statistics must stay means, whatever the divisor. */
static enum status point_at_dense(const struct worker_pool *pool, struct error *err)
{
    struct gpu_sync *state = pool->shared;
    const struct parameters *parameters = &pool->setup->parameters;
    float *gradient = state->now->weight > 0 ? state->places.gradient : NULL;
    if (gradient != NULL && !gradient_is_sound(gradient, parameters->dense_floats)) {
        return FAIL(err, STATUS_DIVERGED, "an update to 'dense' is not finite, or is too large");
    }
    if (gradient != NULL) {
        dense_divide(&parameters->dense[1], gradient, (float)workers_divisor(pool->setup->job));
    }
    TRY(transfer_point_at(&state->push, NULL, NULL, gradient, err));
    for (size_t t = parameters->sparse_tables; t < parameters->schema.count; t++) {
        gpu_batch_part(state->now, 0)[t] = state->push.rows[t];
    }
    return STATUS_OK;
}

static enum status await_gpus(void *context, struct error *err)
{
    struct worker_pool *pool = context;
    struct gpu_sync *state = pool->shared;
    struct places *places = &state->places;
    TRY(gpu_batch_upload(state->next, err));
    TRY(explain(state, places_wait(places, err), err));
    state->votes |= places->totals->votes;
    state->last_unit = places->totals->unit;
    pool->workers->stopwatch.collectives = places->totals->collectives;
    struct program_output *all = &pool->workers->output;
    *all = (struct program_output){0};
    for (size_t gpu = 0; gpu < places->count; gpu++) {
        all->loss_sum += places->outputs[gpu].loss_sum;
        all->weight += places->outputs[gpu].weight;
    }
    TRY(device_worker_check_loss(pool, pool->workers, err));
    TRY(point_at_dense(pool, err));
    return gpu_batch_place_gradients(state->now, state->push.rows, err);
}

static enum status send_gradients(const struct worker_pool *pool, size_t own_parts,
                                  struct error *err)
{
    struct gpu_sync *state = pool->shared;
    double unit = weight_unit_of(state->now->weight);
    struct send_request send = {.kind = WRITE_GRADIENT,
                                .leaf = pool->share.first,
                                .sequence = state->now->position,
                                .weight =
                                    state->now->weight / workers_divisor(pool->setup->job) / unit,
                                .weight_unit = unit,
                                .own_parts = own_parts};
    transfer_send(&state->push, &send);
    return transfer_wait(&state->push, err);
}

/* The barrier goes out only when every server has the gradients, so a successor that finds it on
 * any server can simply repeat it. A trainer with no data left still sends it to its peers' steps,
 * so the servers go on counting on that trainer, and notice if it dies. */
static enum status send_step(void *context, struct error *err)
{
    struct worker_pool *pool = context;
    struct gpu_sync *state = pool->shared;
    if (!(state->votes & VOTE_STEP)) {
        /* The job has resumed at the very end of its data. */
        resident_note_whole(&state->resident, state->step);
        return STATUS_OK;
    }
    if (state->is_resident) {
        bool publishes =
            state->votes & (VOTE_PUBLISH | VOTE_STOP) || !(state->votes & VOTE_NEXT_STEP);
        enum status status =
            resident_update_on_servers(&state->resident, state->step, publishes, err);
        TRY(explain(state, status, err));
    }
    if (!state->now->has_ended) {
        TRY(send_gradients(pool, 0, err));
    }
    TRY(transfer_signal(&state->push, MESSAGE_BATCH_BARRIER, state->step++, err));
    if (state->has_peers) {
        peers_enter_step(&state->peers, state->step);
    }
    turn(state);
    return STATUS_OK;
}

/* Waits while the job is held. Once the step is claimed, nothing may keep a part from its write,
 * and rows without their dense parameters must not be saved, so a failure ends the job. */
static enum status claim_step(void *context, struct error *err)
{
    struct worker_pool *pool = context;
    struct gpu_sync *state = pool->shared;
    TRY(send_gradients(pool, pool->threads, err));
    state->step++;
    if (state->is_resident) {
        state->failure =
            resident_update_embedded(&state->resident, state->next->has_ended, &state->cause);
    }
    if (state->failure != STATUS_OK) {
        struct message request = {.type = MESSAGE_ABORT, .abort.status = state->failure};
        snprintf(request.abort.cause, sizeof request.abort.cause, "%.900s", state->cause.message);
        call_start(state->push.call, &request, NULL);
    }
    turn(state);
    return STATUS_OK;
}

/* Each thread writes the rows that it has read, so it may fetch again while others still write. */
static enum status write_step(struct worker_pool *pool, size_t thread, struct error *err)
{
    const struct gpu_sync *state = pool->shared;
    TRY(thread_group_barrier(&pool->group, claim_step, err));
    TRY(embedded_write_part(pool->store->link, gpu_batch_part(state->written, thread), NULL,
                            pool->store->is_bf16, err));
    if (state->failure != STATUS_OK) {
        *err = state->cause;
        return state->failure;
    }
    /* Rows expire as the step ends. */
    return pool->setup->job->table.ttl == 0 ? STATUS_OK
                                            : thread_group_barrier(&pool->group, NULL, err);
}

static enum status take_step(struct worker_pool *pool, size_t thread, struct error *err)
{
    const struct gpu_sync *state = pool->shared;
    struct stopwatch *stopwatch = &pool->workers[thread].stopwatch;
    TRY(gpu_batch_fetch(state->now, thread, state->dense, err));
    TRY(thread_group_barrier(&pool->group, launch, err));
    stopwatch_lap(stopwatch, STAGE_FETCH);
    TRY(prepare_next(pool, thread, err));
    TRY(thread_group_barrier(&pool->group, await_gpus, err));
    stopwatch_lap(stopwatch, STAGE_COMPUTE);
    TRY(gpu_batch_sum(state->now, thread, state->places.outputs, state->last_unit,
                      weight_unit_of(state->now->weight), err));
    stopwatch_lap(stopwatch, STAGE_REDUCE);
    if (pool->store->is_remote) {
        TRY(thread_group_barrier(&pool->group, send_step, err));
    } else {
        TRY(write_step(pool, thread, err));
    }
    stopwatch_lap(stopwatch, STAGE_UPDATE);
    return STATUS_OK;
}

static enum status take_steps(struct worker_pool *pool, size_t thread, struct error *err)
{
    const struct gpu_sync *state = pool->shared;
    TRY(prepare_next(pool, thread, err));
    TRY(thread_group_barrier(&pool->group, begin, err));
    while (state->votes & VOTE_NEXT_STEP) {
        if (state->votes & VOTE_STOP) {
            return FAIL(err, STATUS_CANCELLED, "interrupted");
        }
        TRY(take_step(pool, thread, err));
    }
    return STATUS_OK;
}

/* Trainers on one machine must leave their communicator side by side, and their pools end at
 * different times. Embedded tables may yet need the GPUs' model. */
static enum status work(void *context, size_t thread, struct error *err)
{
    struct worker_pool *pool = context;
    enum status status = take_steps(pool, thread, err);
    if (pool->store->is_remote) {
        places_leave(&((struct gpu_sync *)pool->shared)->places, status == STATUS_OK ? NULL : err);
    }
    return status;
}

/* Embedded workers that fail leave the GPUs to end their step, since the last save needs them. */
static enum status look(void *context, bool has_arrived, struct error *err)
{
    const struct worker_pool *pool = context;
    (void)has_arrived;
    return pool->store->is_remote || !pool->has_group ? places_check(pool, err) : STATUS_OK;
}

static enum status join_places(struct worker_pool *pool, struct error *err)
{
    struct gpu_sync *state = pool->shared;
    struct replicas_options options = {.resident = state->is_resident, .lookout = {look, pool}};
    struct communicator_id id;
    if (state->is_resident && pool->store->is_remote) {
        TRY(peers_share_id(&state->peers, &id, err));
    }
    if (state->has_peers) {
        options.id = &id;
        options.lookout = (struct lookout){peers_look, &state->peers};
    }
    state->since_ms = clock_ms();
    return explain(
        state, places_init(&state->places, pool, options, state->resident.row.values, err), err);
}

static enum status init(struct worker_pool *pool, struct error *err)
{
    const struct job *job = pool->setup->job;
    struct gpu_sync *state = pool->shared = calloc(1, sizeof *state);
    if (state == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    state->step = pool->first_step;
    state->next = state->ring;
    state->last_unit = 1;
    TRY(peers_init(&state->peers, pool, err));
    TRY(transfer_init(&state->push, pool->store, err));
    for (size_t slot = 0; slot < RING_SLOTS; slot++) {
        TRY(gpu_batch_init(&state->ring[slot], pool, slot, err));
    }
    state->is_resident = resident_is_chosen(job);
    state->has_peers = state->is_resident && job->cluster.trainers > 1;
    if (state->is_resident) {
        TRY(resident_init(&state->resident, pool, &state->places, err));
    } else if (!(state->dense =
                     memory_aligned(pool->setup->parameters.dense_floats, sizeof(float)))) {
        return FAIL_NO_MEMORY(err);
    }
    return join_places(pool, err);
}

static void fini(struct worker_pool *pool)
{
    struct gpu_sync *state = pool->shared;
    if (state->is_resident) {
        resident_fini(&state->resident);
    }
    places_fini(&state->places);
    peers_fini(&state->peers);
    for (size_t slot = 0; slot < RING_SLOTS; slot++) {
        gpu_batch_fini(&state->ring[slot]);
    }
    transfer_fini(&state->push);
    free(state->dense);
    free(state);
}

static enum status await_model(struct worker_pool *pool, struct error *err)
{
    struct gpu_sync *state = pool->shared;
    return state->is_resident ? resident_await(&state->resident, err) : STATUS_OK;
}

const struct mode gpu_sync_mode = {
    .init = init, .fini = fini, .work = work, .await_model = await_model};
