/* Sync mode with `dense_sync: nccl`. Every GPU of every trainer holds the dense parameters, and
 * applies the all-reduced gradient itself. Only the rows' gradients go to the shards.
 *
 * So the shards' dense blocks are out of date, except after a step that publishes: one in which
 * rank 0 sends them whole, to be applied with the step. The job must be saved at no other. A step
 * publishes if the job may be held after it, if a rank wants to stop, or if it is the last. The
 * ranks agree on that, and on the end of the data, by votes that travel with the gradient. */
#include "common/base/clock.h"
#include "trainer/run/workers/dense_row.h"
#include "trainer/run/workers/peers.h"
#include "trainer/run/workers/places.h"
#include "trainer/run/workers/step_sum.h"
#include "trainer/run/workers/worker_pool.h"

#include <stdlib.h>

enum {
    AWAIT_POLL_MS = 2
};

enum vote {
    VOTE_STEP = 1,      /* The rank has a batch for this step, if only an empty one. */
    VOTE_NEXT_STEP = 2, /* And one for the next. */
    VOTE_PUBLISH = 4,
    VOTE_STOP = 8
};

struct nccl_state {
    /* Changed only while all workers meet. */
    uint64_t step;
    size_t slot; /* Which of each worker's two batches is this step's. */
    struct step_sum sum;
    struct transfer push;

    /* The first worker's, for whoever finishes the step. */
    bool has_batch, publishes;
    struct dense_row dense; /* Rank 0 only. */

    struct peers peers;

    /* Rank 0: the shards hold the whole model from this step on, as far as steps are decided. The
     * lock makes a step's decision and the supervisor's next hold see each other. */
    pthread_mutex_t lock;
    uint64_t whole_step;
};

static bool is_first_rank(const struct worker_pool *pool)
{
    return pool->store->session.join.rank == 0;
}

/* While the job is held, this may see the hold that it is about to leave, and publish once more
 * than it must. So it never misses the next hold, however near. The first step always publishes: a
 * rank that is stopped while the GPUs connect never comes to it, and must not keep a save waiting.
 */
static unsigned vote_to_publish(struct worker_pool *pool)
{
    struct nccl_state *state = pool->shared;
    pthread_mutex_lock(&state->lock);
    bool publishes =
        state->step == pool->first_step || state->step + 1 >= pool->store->session.hold_step;
    state->whole_step = publishes ? state->whole_step : state->step + 2;
    pthread_mutex_unlock(&state->lock);
    return publishes ? VOTE_PUBLISH : 0;
}

static void note_whole(struct nccl_state *state, uint64_t step)
{
    pthread_mutex_lock(&state->lock);
    state->whole_step = MIN_OF(state->whole_step, step);
    pthread_mutex_unlock(&state->lock);
}

/* Run by the last worker to finish its batch. A trainer with no data left still sends its barrier,
 * so the servers go on counting on it, and notice if it dies. */
static enum status finish_step(void *context, struct error *err)
{
    struct worker_pool *pool = context;
    struct nccl_state *state = pool->shared;
    if (state->has_batch) {
        TRY(step_sum_send(&state->sum, pool, state->slot, NULL, &state->push, err));
    }
    if (state->publishes && is_first_rank(pool)) {
        TRY(dense_row_send(&state->dense, err));
        note_whole(state, state->step + 1);
    }
    TRY(transfer_wait(&state->push, err));
    TRY(transfer_signal(&state->push, MESSAGE_BATCH_BARRIER, state->step, err));
    state->step++;
    state->slot = 1 - state->slot;
    peers_enter_step(&state->peers, state->step);
    return STATUS_OK;
}

/* Past the end of the data, `batch` becomes empty and `has_batch` false. */
static enum status read_batch(struct worker_pool *pool, size_t index, struct batch *batch,
                              bool *has_batch, struct error *err)
{
    enum status status = *has_batch ? feed_next(pool->feed, index, batch, err) : STATUS_END;
    stopwatch_lap(&pool->workers[index].stopwatch, STAGE_READ);
    *has_batch = status == STATUS_OK;
    if (status == STATUS_END) {
        batch->rows = 0;
        return STATUS_OK;
    }
    return status;
}

/* `votes` comes as this worker's, and returns as everyone's. */
static enum status update_dense(struct worker_pool *pool, size_t index, unsigned *votes,
                                struct error *err)
{
    struct nccl_state *state = pool->shared;
    struct stopwatch *stopwatch = &pool->workers[index].stopwatch;
    struct replicas_totals totals;
    TRY(replicas_update(pool->replicas, index, &totals, err));
    bool publishes = totals.votes & (VOTE_PUBLISH | VOTE_STOP) || !(totals.votes & VOTE_NEXT_STEP);
    if (index == 0) {
        state->has_batch = *votes & VOTE_STEP;
        state->publishes = publishes;
    }
    *votes = totals.votes;
    if (publishes) {
        TRY(replicas_download(pool->replicas, index, state->dense.values, err));
    }
    stopwatch->collectives = totals.collectives;
    stopwatch_lap(stopwatch, STAGE_REDUCE);
    return STATUS_OK;
}

/* `has_batch` comes for this step, and returns for the next. */
static enum status take_step(struct worker_pool *pool, size_t index, bool *has_batch,
                             unsigned *votes, struct error *err)
{
    struct nccl_state *state = pool->shared;
    struct device_worker *worker = &pool->workers[index];
    struct transfer *fetch = &worker->fetches[0];
    const struct batch *batch = worker->batches[state->slot];
    *votes = *has_batch ? VOTE_STEP : 0;
    TRY(places_await_release(pool, state->step, err));
    TRY(transfer_fetch(fetch, batch->rows > 0 ? batch->tables : NULL, false, READ_TRAINING, err));
    /* Input that has stalled must not keep a stop from its vote, after which no step comes. */
    if (!*has_batch || feed_await(pool->feed, index, &pool->group.should_stop)) {
        TRY(read_batch(pool, index, worker->batches[1 - state->slot], has_batch, err));
    }
    TRY(transfer_wait(fetch, err));
    *votes |= *has_batch ? VOTE_NEXT_STEP : 0;
    *votes |= pool->group.should_stop ? VOTE_STOP : 0;
    *votes |= index == 0 && is_first_rank(pool) ? vote_to_publish(pool) : 0;
    replicas_vote(pool->replicas, index, *votes);
    TRY(device_worker_launch(pool, index, batch, fetch->values, NULL, err));

    uint64_t since_ms = clock_ms();
    TRY(peers_explain(&state->peers, since_ms, update_dense(pool, index, votes, err), err));
    TRY(device_worker_collect(pool, index, batch, err));
    if (!(*votes & VOTE_STEP)) {
        note_whole(state, state->step); /* The job has resumed at the very end of its data. */
        return STATUS_OK;
    }
    TRY(thread_group_barrier(&pool->group, finish_step, err));
    stopwatch_lap(&worker->stopwatch, STAGE_UPDATE);
    return STATUS_OK;
}

static enum status take_steps(struct worker_pool *pool, size_t index, struct error *err)
{
    bool has_batch = true;
    TRY(read_batch(pool, index, pool->workers[index].batches[0], &has_batch, err));
    for (unsigned votes = VOTE_NEXT_STEP; votes & VOTE_NEXT_STEP;) {
        if (votes & VOTE_STOP) {
            return FAIL(err, STATUS_CANCELLED, "interrupted");
        }
        TRY(take_step(pool, index, &has_batch, &votes, err));
    }
    return STATUS_OK;
}

static enum status work(void *pool, size_t index, struct error *err)
{
    return places_leave(pool, index, take_steps(pool, index, err), err);
}

/* Makes every step publish until the job's next hold is set, as if it were due at once. Gives the
 * first step that does. */
static uint64_t publish_from_now_on(struct worker_pool *pool)
{
    struct nccl_state *state = pool->shared;
    pthread_mutex_lock(&state->lock);
    uint64_t step = state->whole_step;
    pool->store->session.hold_step = step;
    pthread_mutex_unlock(&state->lock);
    return step;
}

static enum status await_model(struct worker_pool *pool, struct error *err)
{
    struct session *session = &pool->store->session;
    for (;;) {
        struct job_state state;
        TRY(session_state(session, &state, err));
        /* Asked each time, since the job may turn out to end or stop a step earlier. */
        if (state.step >= publish_from_now_on(pool)) {
            return STATUS_OK;
        }
        TRY(session_check_stop(session, err));
        thread_group_wait(&pool->group, AWAIT_POLL_MS);
        TRY(thread_group_failure(&pool->group, err));
    }
}

static enum status init(struct worker_pool *pool, struct error *err)
{
    struct nccl_state *state = pool->shared = calloc(1, sizeof *state);
    if (state == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    pthread_mutex_init(&state->lock, NULL);
    state->step = state->whole_step = pool->first_step;
    TRY(peers_init(&state->peers, pool, err));
    TRY(transfer_init(&state->push, pool->store, err));
    if (is_first_rank(pool)) {
        TRY(dense_row_init(&state->dense, pool->store, err));
        TRY(dense_row_fetch(&state->dense, err));
    }
    struct communicator_id id;
    TRY(peers_share_id(&state->peers, &id, err));
    struct replicas_options options = {.id = pool->setup->job->cluster.trainers > 1 ? &id : NULL,
                                       .resident = true,
                                       .lookout = {peers_look, &state->peers}};
    uint64_t since_ms = clock_ms();
    return peers_explain(&state->peers, since_ms,
                         places_join(pool, options, state->dense.values, err), err);
}

static void fini(struct worker_pool *pool)
{
    struct nccl_state *state = pool->shared;
    replicas_destroy(pool->replicas);
    peers_fini(&state->peers);
    dense_row_fini(&state->dense);
    transfer_fini(&state->push);
    step_sum_fini(&state->sum);
    pthread_mutex_destroy(&state->lock);
    free(state);
}

const struct mode nccl_mode = {
    .init = init, .fini = fini, .work = work, .await_model = await_model};
