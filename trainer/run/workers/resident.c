#include "trainer/run/workers/resident.h"

enum {
    AWAIT_POLL_MS = 2
};

/* A trainer on servers may die alone, and by default that loses no step. */
bool resident_is_chosen(const struct job *job)
{
    return job->train.dense_sync == DENSE_SYNC_NCCL ||
           (job->cluster.pservers.count == 0 && job->train.dense_optimizer.type <= OPTIMIZER_ADAM);
}

static bool is_first_rank(const struct resident *resident)
{
    return resident->pool->store->session.join.rank == 0;
}

enum status resident_init(struct resident *resident, struct worker_pool *pool,
                          struct places *places, struct error *err)
{
    *resident = (struct resident){
        .pool = pool, .places = places, .whole_step = pool->first_step, .step = pool->first_step};
    pthread_mutex_init(&resident->lock, NULL);
    pool->store->lacks_dense = pool->store->is_remote;
    if (!is_first_rank(resident)) {
        return STATUS_OK;
    }
    TRY(dense_row_init(&resident->row, pool->store, err));
    return dense_row_fetch(&resident->row, err);
}

/* Needs the lock. */
static enum status publish_embedded(struct resident *resident, struct error *err)
{
    if (resident->whole_step != resident->step) {
        TRY(places_download(resident->places, err));
        TRY(dense_row_write(&resident->row, resident->step, err));
        resident->whole_step = resident->step;
    }
    return STATUS_OK;
}

void resident_fini(struct resident *resident)
{
    struct store *store = resident->pool->store;
    struct error ignored; /* The workers have met it. */
    store->lacks_dense = store->is_remote || publish_embedded(resident, &ignored) != STATUS_OK;
    dense_row_fini(&resident->row);
    pthread_mutex_destroy(&resident->lock);
}

/* While the job is held, this may see the hold that it is about to leave, and publish once more
 * than it must. So it never misses the next hold, however near. The first step always publishes: a
 * rank that is stopped while the GPUs connect never comes to it, and must not keep a save waiting.
 */
bool resident_must_publish(struct resident *resident, uint64_t step)
{
    const struct worker_pool *pool = resident->pool;
    if (!is_first_rank(resident)) {
        return false;
    }
    pthread_mutex_lock(&resident->lock);
    bool publishes = step == pool->first_step || step + 1 >= pool->store->session.hold_step;
    resident->whole_step = publishes ? resident->whole_step : step + 2;
    pthread_mutex_unlock(&resident->lock);
    return publishes;
}

void resident_note_whole(struct resident *resident, uint64_t step)
{
    pthread_mutex_lock(&resident->lock);
    resident->whole_step = MIN_OF(resident->whole_step, step);
    pthread_mutex_unlock(&resident->lock);
}

enum status resident_update_on_servers(struct resident *resident, uint64_t step, bool publishes,
                                       struct error *err)
{
    places_update(resident->places);
    if (!publishes) {
        return places_wait(resident->places, err);
    }
    TRY(places_download(resident->places, err));
    if (is_first_rank(resident)) {
        TRY(dense_row_send(&resident->row, err));
        resident_note_whole(resident, step + 1);
    }
    return STATUS_OK;
}

enum status resident_update_embedded(struct resident *resident, bool is_last, struct error *err)
{
    pthread_mutex_lock(&resident->lock);
    places_update(resident->places);
    bool publishes = ++resident->step >= resident->pool->store->session.hold_step || is_last;
    enum status status = publishes ? publish_embedded(resident, err) : STATUS_OK;
    pthread_mutex_unlock(&resident->lock);
    return status;
}

/* Makes every step publish until the job's next hold is set, as if it were due at once. Gives the
 * first step that does. */
static uint64_t publish_from_now_on(struct resident *resident)
{
    pthread_mutex_lock(&resident->lock);
    uint64_t step = resident->whole_step;
    resident->pool->store->session.hold_step = step;
    pthread_mutex_unlock(&resident->lock);
    return step;
}

static enum status await_servers(struct resident *resident, struct error *err)
{
    struct worker_pool *pool = resident->pool;
    struct session *session = &pool->store->session;
    for (;;) {
        struct job_state state;
        TRY(session_state(session, &state, err));
        /* Asked each time, since the job may turn out to end or stop a step earlier. */
        if (state.step >= publish_from_now_on(resident)) {
            return STATUS_OK;
        }
        TRY(session_check_stop(session, err));
        thread_group_wait(&pool->group, AWAIT_POLL_MS);
        TRY(thread_group_failure(&pool->group, err));
    }
}

enum status resident_await(struct resident *resident, struct error *err)
{
    if (resident->pool->store->is_remote) {
        return await_servers(resident, err);
    }
    publish_from_now_on(resident);
    pthread_mutex_lock(&resident->lock);
    enum status status = publish_embedded(resident, err);
    pthread_mutex_unlock(&resident->lock);
    return status;
}
