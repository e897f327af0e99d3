#include "trainer/run/workers/places.h"

#include "common/base/log.h"

#include <stdlib.h>

static enum status join(void *context, size_t place, struct error *err)
{
    struct places *places = context;
    double seconds;
    TRY(replicas_join(places->replicas, place, &seconds, err));
    if (place == 0) {
        places->test_seconds = seconds;
    }
    return STATUS_OK;
}

static enum status upload(void *context, size_t place, struct error *err)
{
    struct places *places = context;
    return replicas_upload(places->replicas, place, places->row, err);
}

static void leave(void *context, size_t place)
{
    replicas_leave(((struct places *)context)->replicas, place);
}

enum status places_init(struct places *places, const struct worker_pool *pool,
                        struct replicas_options options, float *row, struct error *err)
{
    size_t count = program_places(pool->program);
    *places = (struct places){.count = count,
                              .outputs = calloc(count, sizeof *places->outputs),
                              .totals = calloc(count, sizeof *places->totals)};
    places->row = row;
    if (places->outputs == NULL || places->totals == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    options.first_step = pool->first_step;
    options.deadline_ms = pool->setup->job->cluster.rpc_deadline_ms;
    TRY(replicas_create(pool->program, &options, &places->replicas, err));
    TRY(drivers_create(count, leave, places, &places->drivers, err));
    drivers_start(places->drivers, join);
    if (options.resident) {
        drivers_start(places->drivers, upload);
    }
    TRY(places_wait(places, err));
    size_t ranks = replicas_nccl_ranks(places->replicas);
    if (ranks > 0) {
        log_info("%zu GPU%s passed NCCL's self-test in %.1f ms", ranks, ranks == 1 ? "" : "s",
                 1000 * places->test_seconds);
    }
    return STATUS_OK;
}

void places_leave(struct places *places, const struct error *failure)
{
    if (failure != NULL) {
        replicas_abort(places->replicas, failure->message);
    }
    drivers_stop(places->drivers);
}

void places_fini(struct places *places)
{
    drivers_destroy(places->drivers);
    replicas_destroy(places->replicas);
    free(places->outputs);
    free(places->totals);
}

static enum status train(void *context, size_t place, struct error *err)
{
    struct places *places = context;
    struct replica_input input = {&places->steps[place], places->dense, places->weight};
    return replicas_train(places->replicas, place, &input, err);
}

static enum status sum(void *context, size_t place, struct error *err)
{
    struct places *places = context;
    TRY(replicas_sum(places->replicas, place, places->votes, &places->outputs[place],
                     &places->totals[place], err));
    return place == 0 && places->dense != NULL
               ? replicas_read_gradient(places->replicas, &places->gradient, err)
               : STATUS_OK;
}

static enum status train_and_sum(void *places, size_t place, struct error *err)
{
    TRY(train(places, place, err));
    return sum(places, place, err);
}

void places_train(struct places *places, struct staged_step *steps, const float *dense,
                  double weight, bool sums)
{
    places->steps = steps;
    places->dense = dense;
    places->weight = weight;
    places->votes = 0;
    drivers_start(places->drivers, sums ? train_and_sum : train);
}

void places_sum(struct places *places, unsigned votes)
{
    places->votes = votes;
    drivers_start(places->drivers, sum);
}

static enum status update(void *context, size_t place, struct error *err)
{
    struct places *places = context;
    return replicas_update(places->replicas, place, &places->totals[place], err);
}

void places_update(struct places *places)
{
    drivers_start(places->drivers, update);
}

enum status places_wait(struct places *places, struct error *err)
{
    return drivers_wait(places->drivers, err);
}

static enum status reserve(void *context, size_t place, struct error *err)
{
    return staged_step_reserve(&((struct places *)context)->next_steps[place], err);
}

enum status places_reserve(struct places *places, struct staged_step *steps, struct error *err)
{
    places->next_steps = steps;
    drivers_start(places->drivers, reserve);
    return places_wait(places, err);
}

static enum status download(void *context, size_t place, struct error *err)
{
    struct places *places = context;
    return replicas_download(places->replicas, place, places->row, err);
}

enum status places_download(struct places *places, struct error *err)
{
    drivers_start(places->drivers, download);
    return places_wait(places, err);
}

/* Once the workers run, an interrupt must let their step end, so that it can be saved. */
enum status places_check(const struct worker_pool *pool, struct error *err)
{
    const struct session *session = &pool->store->session;
    bool is_over = pool->has_group ? pool->group.failure != STATUS_OK
                                   : session->stop != NULL && *session->stop;
    return is_over ? FAIL(err, STATUS_CANCELLED, "interrupted") : STATUS_OK;
}
