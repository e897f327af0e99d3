#include "test/unit/replica_rig.h"

#include "test/unit/gpus.h"
#include "test/unit/unit.h"

#include <stdlib.h>

struct replica_rig *replica_rig_create(size_t ranks, enum optimizer_type optimizer)
{
    static const uint64_t hidden[] = {7, 4, 0};
    struct replica_rig *rig = calloc(1, sizeof *rig);
    ASSERT(rig != NULL && ranks > 0);
    for (size_t rank = 0; rank < ranks; rank++) {
        struct sample *sample = sample_create(&(struct sample_shape){
            .rows = RIG_ROWS - rank, .dense = 2, .fields = 4, .dims = {3}, .ragged = true});
        sample_choose(sample, MODEL_DEEPFM, hidden);
        sample_compile(sample, NULL);
        rig->members[rank] = (struct member){.rig = rig, .sample = sample, .rank = rank};
    }
    const struct sample *first = rig->members[0].sample;
    rig->job = first->job;
    rig->job.cluster.trainers = 1;
    rig->job.train.dense_sync = DENSE_SYNC_NCCL;
    struct optimizer *rule = &rig->job.train.dense_optimizer;
    *rule = (struct optimizer){optimizer, 0.01, 1e-4, 0.9, 0.999, .initial_accumulator = 0.1};
    rig->options = (struct replicas_options){.resident = true, .deadline_ms = 60000};
    rig->ranks = ranks;
    rig->steps = 50;
    rig->dense_floats = model_parameters(first->model)->dense_floats;
    rig->row_floats = rig->dense_floats + optimizer_state_floats(rule, rig->dense_floats);
    ASSERT(rig->row_floats <= RIG_ROW_FLOATS_MAX);
    memcpy(rig->row, first->dense, rig->dense_floats * sizeof(float));
    optimizer_first_state(rule, rig->dense_floats, rig->row + rig->dense_floats);
    return rig;
}

void replica_rig_destroy(struct replica_rig *rig)
{
    replicas_destroy(rig->replicas);
    program_destroy(rig->program);
    for (size_t rank = 0; rank < rig->ranks; rank++) {
        sample_destroy(rig->members[rank].sample);
    }
    free(rig);
}

static size_t places_of(const struct replica_rig *rig)
{
    return rig->ranks / rig->job.cluster.trainers;
}

enum status replica_rig_compile(struct replica_rig *rig, struct error *err)
{
    struct program_options options = {
        .places = places_of(rig), .batch_size = RIG_ROWS, .rank = rig->trainer};
    return program_compile(&rig->job, rig->members[0].sample->model, &options, &rig->program, err);
}

static size_t rows_of(const struct replica_rig *rig, size_t rank, size_t step)
{
    return step + 7 * rank < rig->steps ? RIG_ROWS - rank - step % 5 : 0;
}

static struct program_input input_of(struct member *member, size_t step, const float *dense)
{
    member->sample->batch.rows = rows_of(member->rig, member->rank, step);
    return (struct program_input){&member->sample->batch, member->sample->input.rows, dense};
}

static double trainer_weight(const struct replica_rig *rig, size_t step)
{
    double weight = 0;
    for (size_t i = 0; i < places_of(rig); i++) {
        size_t rank = rig->trainer * places_of(rig) + i;
        weight += batch_weight(&(struct batch){.rows = rows_of(rig, rank, step),
                                               .weights = rig->members[rank].sample->weights});
    }
    return weight;
}

static struct program_input scored_input(struct member *member, const float *dense)
{
    member->sample->batch.rows = RIG_ROWS - member->rank;
    return (struct program_input){&member->sample->batch, member->sample->input.rows, dense};
}

static void update_table(struct member *member, const float *gradients, float scale)
{
    size_t floats = SAMPLE_IDS * model_parameters(member->sample->model)->tables[0].width;
    for (size_t i = 0; i < floats; i++) {
        member->sample->rows[0][i] -= 0.1F * scale * gradients[i];
    }
}

static void update_dense(struct replica_rig *rig, const float *gradient, float scale)
{
    struct updater updater;
    updater_init(&updater, &rig->job.train.dense_optimizer, rig->dense_floats, scale, cpu_level());
    updater_apply(&updater, rig->row, gradient);
}

static enum status update(struct replica_rig *rig, size_t rank, size_t place,
                          const struct replicas_totals *totals, struct error *err)
{
    if (rig->options.resident) {
        return replicas_update(rig->replicas, place, totals, err);
    }
    float *gradient;
    if (rank == 0 && totals->weight > 0) {
        TRY(replicas_read_gradient(rig->replicas, &gradient, err));
        update_dense(rig, gradient, totals->scale);
    }
    pthread_barrier_wait(&rig->updated);
    return STATUS_OK;
}

static enum status take_step(struct member *member, size_t step, const float *dense,
                             struct error *err)
{
    struct replica_rig *rig = member->rig;
    size_t place = member->step.place;
    struct program_input input = input_of(member, step, dense);
    member->step.slices[0] = input.batch;
    member->step.count = input.batch->rows > 0;
    TRY(gpus_stage(&member->step, member->sample->model, input.rows, err));
    struct replica_input staged = {&member->step, dense, trainer_weight(rig, step)};
    TRY(replicas_train(rig->replicas, place, &staged, err));
    struct program_output output;
    struct replicas_totals totals;
    TRY(replicas_sum(rig->replicas, place, 1U << rig->trainer, &output, &totals, err));
    TRY(update(rig, member->rank, place, &totals, err));
    if (member->step.count > 0) {
        update_table(member, staged_step_table(&member->step, 0).gradients, totals.scale);
    }
    member->first = step == 0 ? totals : member->first;
    return STATUS_OK;
}

static enum status work(struct member *member, struct error *err)
{
    struct replica_rig *rig = member->rig;
    size_t place = member->rank % places_of(rig);
    const float *dense = rig->options.resident ? NULL : rig->row;
    double seconds;
    TRY(replicas_join(rig->replicas, place, &seconds, err));
    if (rig->options.resident) {
        TRY(replicas_upload(rig->replicas, place, member->rank == 0 ? rig->row : NULL, err));
    }
    TRY(staged_step_init(&member->step, rig->program, place, 1, err));
    /* The last has no rows at all, and must change nothing. */
    for (size_t step = 0; step <= rig->steps; step++) {
        if (step > 0 && step == member->leaves_after) {
            return STATUS_OK;
        }
        TRY(take_step(member, step, dense, err));
    }
    struct program_input input = scored_input(member, dense);
    struct program_output output;
    TRY(program_predict(rig->program, place, &input, &output, err));
    memcpy(member->scores, output.scores, input.batch->rows * sizeof(float));
    return dense == NULL ? replicas_download(rig->replicas, place, rig->row, err) : STATUS_OK;
}

static void *run_member(void *argument)
{
    struct member *member = argument;
    struct replica_rig *rig = member->rig;
    if (member->absent) {
        return NULL;
    }
    member->status = work(member, &member->err);
    if (member->status != STATUS_OK) {
        replicas_abort(rig->replicas, member->err.message);
    }
    if (member->leaves_after == 0) {
        replicas_leave(rig->replicas, member->rank % places_of(rig));
    }
    staged_step_fini(&member->step);
    member->step = (struct staged_step){0};
    return NULL;
}

enum status replica_rig_run(struct replica_rig *rig, struct error *err)
{
    if (rig->program == NULL) {
        TRY(replica_rig_compile(rig, err));
    }
    if (rig->replicas == NULL) {
        TRY(replicas_create(rig->program, &rig->options, &rig->replicas, err));
    }
    size_t places = places_of(rig);
    struct member *members = rig->members + rig->trainer * places;
    pthread_barrier_init(&rig->updated, NULL, places);
    for (size_t i = 0; i < places; i++) {
        ASSERT(thread_start(&members[i].thread, "place", run_member, &members[i], err) ==
               STATUS_OK);
    }
    enum status status = STATUS_OK;
    for (size_t i = 0; i < places; i++) {
        thread_join(&members[i].thread);
        if ((status == STATUS_OK || status == STATUS_CANCELLED) && members[i].status != STATUS_OK) {
            status = members[i].status;
            *err = members[i].err;
        }
    }
    pthread_barrier_destroy(&rig->updated);
    return status;
}

void replica_rig_run_by_hand(struct replica_rig *rig)
{
    struct error err;
    for (size_t step = 0; step < rig->steps; step++) {
        struct program_output outputs[RIG_RANKS_MAX] = {0};
        float sum[RIG_ROW_FLOATS_MAX] = {0};
        double weight = 0;
        for (size_t rank = 0; rank < rig->ranks; rank++) {
            struct member *member = &rig->members[rank];
            struct program_input input = input_of(member, step, rig->row);
            if (input.batch->rows > 0) {
                ASSERT_OK(train_at_once(member->sample->program, 0, &input, &outputs[rank], &err));
                weight += outputs[rank].weight;
                for (size_t i = 0; i < rig->dense_floats; i++) {
                    sum[i] += outputs[rank].dense_gradient[i];
                }
            }
        }
        update_dense(rig, sum, (float)(1 / weight));
        for (size_t rank = 0; rank < rig->ranks; rank++) {
            if (outputs[rank].row_gradients != NULL) {
                update_table(&rig->members[rank], outputs[rank].row_gradients[0],
                             (float)(1 / weight));
            }
        }
    }
    for (size_t rank = 0; rank < rig->ranks; rank++) {
        struct member *member = &rig->members[rank];
        struct program_input input = scored_input(member, rig->row);
        struct program_output output;
        ASSERT_OK(program_predict(member->sample->program, 0, &input, &output, &err));
        memcpy(member->scores, output.scores, input.batch->rows * sizeof(float));
    }
}
