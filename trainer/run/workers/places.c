#include "trainer/run/workers/places.h"

#include "common/base/clock.h"
#include "common/base/log.h"

#include <stdlib.h>

struct joiner {
    struct replicas *replicas;
    size_t place;
    bool resident;
    const float *row;
    struct thread thread;
    double test_seconds;
    enum status status;
    struct error err;
};

static void *join(void *argument)
{
    struct joiner *self = argument;
    self->status = replicas_join(self->replicas, self->place, &self->test_seconds, &self->err);
    if (self->status == STATUS_OK && self->resident) {
        self->status = replicas_upload(self->replicas, self->place, self->row, &self->err);
    }
    return NULL;
}

static enum status run_joiners(struct joiner *joiners, size_t count, struct error *err)
{
    enum status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < count; i++) {
        status = thread_start(&joiners[i].thread, "sherd-join", join, &joiners[i], err);
    }
    if (status != STATUS_OK) {
        replicas_abort(joiners->replicas, err->message);
    }
    for (size_t i = 0; i < count; i++) {
        thread_join(&joiners[i].thread);
        if (status == STATUS_OK && joiners[i].status != STATUS_OK) {
            status = joiners[i].status;
            *err = joiners[i].err;
        }
    }
    return status;
}

enum status places_join(struct worker_pool *pool, struct replicas_options options, const float *row,
                        struct error *err)
{
    const struct job *job = pool->setup->job;
    options.first_step = pool->first_step;
    options.deadline_ms = job->cluster.rpc_deadline_ms;
    TRY(replicas_create(pool->program, &options, &pool->replicas, err));
    struct joiner *joiners = calloc(pool->threads, sizeof *joiners);
    if (joiners == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = 0; i < pool->threads; i++) {
        joiners[i] = (struct joiner){
            .replicas = pool->replicas, .place = i, .resident = options.resident, .row = row};
    }
    enum status status = run_joiners(joiners, pool->threads, err);
    size_t ranks = pool->threads * (options.id != NULL ? job->cluster.trainers : 1);
    if (status == STATUS_OK && ranks > 1) {
        log_info("%zu GPUs passed NCCL's self-test in %.1f ms", ranks,
                 1000 * joiners->test_seconds);
    }
    free(joiners);
    return status;
}

enum status places_leave(struct worker_pool *pool, size_t place, enum status status,
                         const struct error *err)
{
    if (pool->replicas != NULL) {
        if (status != STATUS_OK) {
            replicas_abort(pool->replicas, err->message);
        }
        replicas_leave(pool->replicas, place);
    }
    return status;
}

enum status places_await_release(const struct worker_pool *pool, uint64_t step, struct error *err)
{
    const struct session *session = &pool->store->session;
    bool must_wait = pool->replicas != NULL && session->join.rank == 0 && session->eval_steps > 0;
    while (must_wait && step >= session->hold_step) {
        TRY(places_check(pool, err));
        clock_sleep_ms(1);
    }
    return STATUS_OK;
}

/* Once the workers run, an interrupt must let their step end, so that it can be saved. */
enum status places_check(const struct worker_pool *pool, struct error *err)
{
    const struct session *session = &pool->store->session;
    bool is_over = pool->has_group ? pool->group.failure != STATUS_OK
                                   : session->stop != NULL && *session->stop;
    return is_over ? FAIL(err, STATUS_CANCELLED, "interrupted") : STATUS_OK;
}
