#include "trainer/parallel/replicas.h"

#include "common/base/clock.h"
#include "common/table/weight_unit.h"
#include "trainer/graph/compiled_program_private.h"
#include "trainer/job/workers.h"
#include "trainer/parallel/communicator.h"
#include "trainer/parallel/schedule.h"

#include <stdlib.h>
#include <string.h>

enum {
    SELF_TEST_TIMEOUT_MS = 60000
};

/* What travels behind the gradient. */
enum {
    TAIL_WEIGHT,      /* In the step's unit. */
    TAIL_WEIGHT_ROOT, /* Its square root, with no unit, which a float always holds. */
    TAIL_VOTES
};

_Static_assert(TAIL_VOTES + REPLICAS_VOTE_BITS <= DEVICE_TAIL_FLOATS, "a float for each vote");

struct replica {
    uint64_t step;    /* Of the job's last update, counted from 1. */
    float adam_steps; /* The host needs the count for the bias corrections. */
    double unit; /* Of the weights. The same on every rank, or their gradients would not add up. */
    struct replica_input input; /* Of the step that has started. */
};

struct replicas {
    struct compiled_program *program;
    struct communicator communicator;
    struct schedule schedule;
    bool resident;
    size_t trainers; /* That take part. */
    uint64_t deadline_ms;
    size_t dense_floats;
    struct replica *places;
};

static const struct optimizer *optimizer_of(const struct replicas *replicas)
{
    return &replicas->program->job->train.dense_optimizer;
}

static size_t rank_of(const struct replicas *replicas, size_t place)
{
    return replicas->communicator.first_rank + place;
}

static struct span tail_of(const struct replicas *replicas)
{
    return (struct span){ARRAY_GRADIENT, replicas->dense_floats, DEVICE_TAIL_FLOATS};
}

static size_t row_floats(const struct replicas *replicas)
{
    return replicas->dense_floats +
           optimizer_state_floats(optimizer_of(replicas), replicas->dense_floats);
}

enum status replicas_make_id(const struct compiled_program *program, struct communicator_id *id,
                             struct error *err)
{
    return program->devices[0]->ops->collectives->make_id(id, err);
}

static enum status set_up(struct replicas *replicas, const struct replicas_options *options,
                          struct error *err)
{
    const struct communicator_id *id = options->id;
    const struct compiled_program *program = replicas->program;
    struct communicator *communicator = &replicas->communicator;
    size_t places = program->options.places;
    communicator->connects =
        id != NULL || places > 1 || program->job->train.dense_sync == DENSE_SYNC_NCCL;
    if (id != NULL) {
        replicas->trainers = program->job->cluster.trainers;
        ASSERT(program->options.rank < program->job->cluster.trainers);
        communicator->id = *id;
        communicator->ranks = places * program->job->cluster.trainers;
        communicator->first_rank = places * program->options.rank;
    } else if (communicator->connects) {
        TRY(replicas_make_id(program, &communicator->id, err));
    }
    replicas->places = memory_aligned(places, sizeof *replicas->places);
    if (replicas->places == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t place = 0; place < places; place++) {
        replicas->places[place].unit = 1;
    }
    for (size_t place = 0; replicas->resident && place < places; place++) {
        struct device *device = program->devices[place];
        replicas->places[place].step = options->first_step;
        TRY(device->ops->hold_model(device, row_floats(replicas), err));
    }
    return schedule_init(&replicas->schedule, &program->job->train,
                         model_parameters(program->model), communicator->ranks, replicas->resident,
                         err);
}

enum status replicas_create(struct compiled_program *program,
                            const struct replicas_options *options, struct replicas **out,
                            struct error *err)
{
    ASSERT(program->devices[0]->ops->collectives != NULL);
    *out = NULL;
    struct replicas *replicas = malloc(sizeof *replicas);
    if (replicas == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    size_t places = program->options.places;
    *replicas = (struct replicas){.program = program,
                                  .communicator = {.devices = program->devices,
                                                   .places = places,
                                                   .ranks = places,
                                                   .lookout = options->lookout},
                                  .resident = options->resident,
                                  .trainers = 1,
                                  .deadline_ms = options->deadline_ms,
                                  .dense_floats = model_parameters(program->model)->dense_floats};
    communicator_init(&replicas->communicator);
    enum status status = set_up(replicas, options, err);
    if (status != STATUS_OK) {
        replicas_destroy(replicas);
        return status;
    }
    *out = replicas;
    return STATUS_OK;
}

void replicas_destroy(struct replicas *replicas)
{
    if (replicas != NULL) {
        communicator_fini(&replicas->communicator);
        schedule_fini(&replicas->schedule);
        free(replicas->places);
        free(replicas);
    }
}

size_t replicas_nccl_ranks(const struct replicas *replicas)
{
    return replicas->communicator.connects ? replicas->communicator.ranks : 0;
}

void replicas_abort(struct replicas *replicas, const char *reason)
{
    struct error cause;
    communicator_abort(&replicas->communicator, FAIL(&cause, STATUS_CANCELLED, "%s", reason),
                       &cause);
}

/* A place that fails alone must not leave the others to wait out the deadline. */
static enum status share_fate(struct replicas *replicas, enum status status,
                              const struct error *err)
{
    if (status != STATUS_OK) {
        communicator_abort(&replicas->communicator, status, err);
    }
    return status;
}

static size_t length_of(const struct buffer *list)
{
    return list->size / sizeof(struct collective);
}

static enum status run_list(struct replicas *replicas, size_t place, const struct buffer *list,
                            struct error *err)
{
    if (list->size == 0 || !replicas->communicator.connects) {
        return STATUS_OK;
    }
    return communicator_run(&replicas->communicator, place, (const struct collective *)list->data,
                            length_of(list), replicas->deadline_ms, err);
}

/* Counts the ranks in the tail's first float, and sends the last rank's number in its second. */
static enum status self_test(struct replicas *replicas, size_t place, struct error *err)
{
    struct device *device = replicas->program->devices[place];
    size_t floats = replicas->dense_floats;
    size_t last = replicas->communicator.ranks - 1;
    const float tail[DEVICE_TAIL_FLOATS] = {1, (float)rank_of(replicas, place)};
    /* At the gradient's full size, since NCCL picks its transport by size. */
    const struct collective tests[] = {
        {COLLECTIVE_ALL_REDUCE, {ARRAY_GRADIENT, 0, floats + 1}, 0},
        {COLLECTIVE_BROADCAST, {ARRAY_GRADIENT, floats + 1, 1}, last}};
    TRY(device->ops->write(device, (struct span){ARRAY_GRADIENT, 0, floats}, NULL, err));
    TRY(device->ops->write(device, tail_of(replicas), tail, err));
    TRY(communicator_run(&replicas->communicator, place, tests, COUNT_OF(tests),
                         MIN_OF(replicas->deadline_ms, SELF_TEST_TIMEOUT_MS), err));
    const float *result;
    TRY(device->ops->read(device, tail_of(replicas), &result, err));
    if (result[0] != (float)(last + 1) || result[1] != (float)last) {
        return FAIL(err, STATUS_IO, "the collectives gave wrong numbers");
    }
    return STATUS_OK;
}

enum status replicas_join(struct replicas *replicas, size_t place, double *test_seconds,
                          struct error *err)
{
    enum status status =
        communicator_connect(&replicas->communicator, place, replicas->deadline_ms, err);
    bool connected = status == STATUS_OK;
    double start = clock_seconds();
    if (connected && replicas->communicator.connects) {
        status = share_fate(replicas, self_test(replicas, place, err), err);
    }
    *test_seconds = clock_seconds() - start;
    const struct job_train *train = &replicas->program->job->train;
    if (status == STATUS_OK || status == STATUS_CANCELLED) {
        return status;
    }
    struct error cause = *err;
    return FAIL(
        err, status, "rank %zu of %zu, on GPU %zu, failed %s: %s. %s NCCL_DEBUG=WARN tells more",
        rank_of(replicas, place), replicas->communicator.ranks, (size_t)train->devices.items[place],
        connected ? "the self-test" : "to connect", cause.message,
        connected ? "Try NCCL_P2P_DISABLE=1 (PCIe access control can block transfers between "
                    "GPUs), or a larger /dev/shm, or NCCL_SHM_DISABLE=1."
                  : "Check that every trainer is running, that no two ranks share a GPU, and that "
                    "NCCL_SOCKET_IFNAME names a network that all can reach.");
}

void replicas_leave(struct replicas *replicas, size_t place)
{
    communicator_disconnect(&replicas->communicator, place);
}

static enum status train(struct replicas *replicas, size_t place, struct error *err)
{
    struct device *device = replicas->program->devices[place];
    const struct replica *replica = &replicas->places[place];
    if (replica->input.step->count > 0) {
        return staged_step_start(replica->input.step, replica->input.dense, replica->unit, err);
    }
    return device->ops->write(device, (struct span){ARRAY_GRADIENT, 0, replicas->dense_floats},
                              NULL, err);
}

enum status replicas_train(struct replicas *replicas, size_t place,
                           const struct replica_input *input, struct error *err)
{
    replicas->places[place].input = *input;
    if (replicas->trainers == 1) {
        replicas->places[place].unit = weight_unit_of(input->weight);
    }
    return share_fate(replicas, train(replicas, place, err), err);
}

/* The tail holds only what the host knows, so the collectives can be queued behind the step. A
 * trainer's first place speaks for it. */
static enum status add_up(struct replicas *replicas, size_t place, unsigned votes,
                          struct error *err)
{
    struct device *device = replicas->program->devices[place];
    const struct replica *replica = &replicas->places[place];
    if (!replicas->communicator.connects) {
        return STATUS_OK;
    }
    float tail[DEVICE_TAIL_FLOATS] = {[TAIL_WEIGHT] =
                                          (float)(replica->input.weight / replica->unit),
                                      [TAIL_WEIGHT_ROOT] = (float)sqrt(replica->input.weight)};
    for (unsigned bit = 0; bit < REPLICAS_VOTE_BITS; bit++) {
        tail[TAIL_VOTES + bit] = (float)(votes >> bit & 1);
    }
    TRY(device->ops->write(device, tail_of(replicas), place == 0 ? tail : NULL, err));
    return run_list(replicas, place, &replicas->schedule.sum, err);
}

/* A step starts in the unit of the one before. If the trainers' weights turn out to need another,
 * all of them see that in the tail, and compute the step again. */
static enum status hear_trainers(struct replicas *replicas, size_t place,
                                 struct replicas_totals *totals, struct error *err)
{
    struct device *device = replicas->program->devices[place];
    struct replica *replica = &replicas->places[place];
    const float *tail;
    TRY(device->ops->read(device, tail_of(replicas), &tail, err));
    /* The square of the roots' sum is from 1 to `trainers` times the sum of the weights. */
    double root = tail[TAIL_WEIGHT_ROOT];
    double unit = weight_unit_of(root * root / (double)replicas->trainers);
    if (root > 0 && unit != replica->unit) {
        replica->unit = unit;
        TRY(train(replicas, place, err));
        TRY(add_up(replicas, place, totals->votes, err));
        TRY(device->ops->read(device, tail_of(replicas), &tail, err));
    }
    totals->weight = tail[TAIL_WEIGHT];
    totals->unit = replica->unit;
    for (unsigned bit = 0; bit < REPLICAS_VOTE_BITS; bit++) {
        totals->votes |= (unsigned)(tail[TAIL_VOTES + bit] > 0) << bit;
    }
    return STATUS_OK;
}

/* Gradients are of sums over rows, so adding them already weights each rank by its rows. */
static enum status sum(struct replicas *replicas, size_t place, struct program_output *output,
                       struct replicas_totals *totals, struct error *err)
{
    TRY(add_up(replicas, place, totals->votes, err));
    if (replicas->trainers > 1) {
        TRY(hear_trainers(replicas, place, totals, err));
    }
    if (totals->weight > 0) {
        totals->scale = (float)(1 / (totals->weight / workers_divisor(replicas->program->job)));
    }
    if (replicas->places[place].input.step->count == 0) {
        return STATUS_OK;
    }
    TRY(program_finish(replicas->program, place, output, err));
    output->dense_gradient = NULL;
    return isfinite(output->loss_sum) ? STATUS_OK
                                      : FAIL(err, STATUS_DIVERGED, "the loss is %s",
                                             isnan(output->loss_sum) ? "NaN" : "infinite");
}

enum status replicas_sum(struct replicas *replicas, size_t place, unsigned votes,
                         struct program_output *output, struct replicas_totals *totals,
                         struct error *err)
{
    const struct replica *replica = &replicas->places[place];
    size_t collectives =
        length_of(&replicas->schedule.sum) + length_of(&replicas->schedule.share_parameters);
    *output = (struct program_output){0};
    *totals =
        (struct replicas_totals){.weight = replica->input.weight / replica->unit,
                                 .unit = replica->unit,
                                 .collectives = replicas->communicator.connects ? collectives : 0,
                                 .votes = votes};
    return share_fate(replicas, sum(replicas, place, output, totals, err), err);
}

enum status replicas_read_gradient(struct replicas *replicas, float **gradient, struct error *err)
{
    ASSERT(!replicas->resident && rank_of(replicas, 0) == 0);
    struct device *device = replicas->program->devices[0];
    struct span all = {ARRAY_GRADIENT, 0, replicas->dense_floats};
    return share_fate(replicas, device->ops->read(device, all, (const float **)gradient, err), err);
}

static struct update next_update(struct replicas *replicas, size_t place, float scale)
{
    const struct optimizer *optimizer = optimizer_of(replicas);
    double lr = optimizer_rate(optimizer, replicas->places[place].step);
    struct update update = {.type = (enum optimizer_type)optimizer->type,
                            .count = replicas->dense_floats,
                            .dense_floats = replicas->dense_floats,
                            .scale = scale,
                            .lr = (float)lr,
                            .epsilon = (float)optimizer->epsilon,
                            .keep1 = (float)optimizer->beta1,
                            .take1 = (float)(1 - optimizer->beta1),
                            .keep2 = (float)optimizer->beta2,
                            .take2 = (float)(1 - optimizer->beta2)};
    if (optimizer->type == OPTIMIZER_ADAM) {
        /* A row of no weights is only its count, so this advances it exactly as a shard would. */
        struct updater updater;
        updater_init(&updater, optimizer, 0, scale, cpu_level());
        updater.lr = lr;
        updater_apply(&updater, &replicas->places[place].adam_steps, &scale);
        update.lr = updater.step_size;
        update.root_correction = updater.root_correction;
    }
    if (replicas->program->job->train.build_strategy.reduce == REDUCE_TO_OWNER) {
        struct span share = schedule_share(replicas->dense_floats, replicas->communicator.ranks,
                                           rank_of(replicas, place));
        update.first = share.offset;
        update.count = share.count;
    }
    return update;
}

/* Runs the part of `update` that lies from `first` to `end`. */
static enum status update_between(struct device *device, struct update update, size_t first,
                                  size_t end, struct error *err)
{
    end = MIN_OF(end, update.first + update.count);
    update.first = MAX_OF(first, update.first);
    update.count = end - update.first;
    return end > update.first ? device->ops->update(device, &update, err) : STATUS_OK;
}

static enum status apply(struct replicas *replicas, size_t place,
                         const struct replicas_totals *totals, struct error *err)
{
    struct device *device = replicas->program->devices[place];
    const struct model_parameters *parameters = model_parameters(replicas->program->model);
    struct update learned = next_update(replicas, place, totals->scale);
    struct update measured = {.type = OPTIMIZER_SGD,
                              .first = learned.first,
                              .count = learned.count,
                              .scale = (float)(1 / totals->weight),
                              .lr = (float)STATISTIC_RATE};
    size_t done = 0;
    for (size_t i = 0; i < parameters->variable_count; i++) {
        const struct model_variable *variable = &parameters->variables[i];
        if (variable->is_statistic) {
            ASSERT(variable->offset >= done);
            TRY(update_between(device, learned, done, variable->offset, err));
            done = variable->offset + variable->rows * variable->columns;
            TRY(update_between(device, measured, variable->offset, done, err));
        }
    }
    return update_between(device, learned, done, replicas->dense_floats, err);
}

enum status replicas_update(struct replicas *replicas, size_t place,
                            const struct replicas_totals *totals, struct error *err)
{
    ASSERT(replicas->resident);
    replicas->places[place].step++;
    if (totals->scale == 0) {
        return STATUS_OK;
    }
    TRY(share_fate(replicas, apply(replicas, place, totals, err), err));
    return run_list(replicas, place, &replicas->schedule.share_parameters, err);
}

static enum status upload(struct replicas *replicas, size_t place, const float *row,
                          struct error *err)
{
    struct device *device = replicas->program->devices[place];
    struct collective broadcast = {COLLECTIVE_BROADCAST, {ARRAY_MODEL, 0, row_floats(replicas)}, 0};
    if (rank_of(replicas, place) == 0) {
        TRY(device->ops->write(device, broadcast.span, row, err));
    }
    TRY(communicator_run(&replicas->communicator, place, &broadcast, 1, replicas->deadline_ms,
                         err));
    if (optimizer_of(replicas)->type == OPTIMIZER_ADAM) {
        const float *steps;
        TRY(device->ops->read(device, (struct span){ARRAY_MODEL, broadcast.span.count - 1, 1},
                              &steps, err));
        replicas->places[place].adam_steps = *steps;
    }
    return STATUS_OK;
}

enum status replicas_upload(struct replicas *replicas, size_t place, const float *row,
                            struct error *err)
{
    ASSERT(replicas->resident);
    return share_fate(replicas, upload(replicas, place, row, err), err);
}

static enum status download(struct replicas *replicas, size_t place, float *row, struct error *err)
{
    struct device *device = replicas->program->devices[place];
    size_t floats = row_floats(replicas);
    TRY(run_list(replicas, place, &replicas->schedule.share_state, err));
    if (rank_of(replicas, place) > 0) {
        return STATUS_OK;
    }
    const float *values;
    TRY(device->ops->read(device, (struct span){ARRAY_MODEL, 0, floats}, &values, err));
    memcpy(row, values, floats * sizeof *row);
    if (optimizer_of(replicas)->type == OPTIMIZER_ADAM) {
        row[floats - 1] = replicas->places[place].adam_steps;
    }
    return floats_are_finite(row, floats)
               ? STATUS_OK
               : FAIL(err, STATUS_DIVERGED, "a dense parameter is not finite");
}

enum status replicas_download(struct replicas *replicas, size_t place, float *row,
                              struct error *err)
{
    ASSERT(replicas->resident);
    return share_fate(replicas, download(replicas, place, row, err), err);
}
