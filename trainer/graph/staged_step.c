#include "trainer/graph/staged_step.h"

#include "trainer/graph/compiled_program_private.h"

#include <stdlib.h>

static struct device *device_of(const struct staged_step *step)
{
    return step->program->devices[step->place];
}

static const struct staging_ops *staging_of(const struct staged_step *step)
{
    return device_of(step)->ops->staging;
}

enum status staged_step_init(struct staged_step *step, struct compiled_program *program,
                             size_t place, size_t slot, struct error *err)
{
    size_t slices = program->options.slices;
    *step = (struct staged_step){.program = program,
                                 .place = place,
                                 .slot = slot,
                                 .slices = calloc(slices, sizeof(struct batch *)),
                                 .scaled = calloc(slices, sizeof *step->scaled)};
    return step->slices == NULL || step->scaled == NULL ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

void staged_step_fini(struct staged_step *step)
{
    for (size_t i = 0; step->scaled != NULL && i < step->program->options.slices; i++) {
        scaled_batch_fini(&step->scaled[i]);
    }
    free(step->scaled);
    free((void *)step->slices);
}

bool staged_step_lay_out(struct staged_step *step, const size_t *distinct, double unit)
{
    step->unit = unit;
    return step->count == 0 || staging_of(step)->lay_out(device_of(step), step->slot, step->slices,
                                                         step->count, distinct);
}

enum status staged_step_reserve(const struct staged_step *step, struct error *err)
{
    return step->count == 0 ? STATUS_OK
                            : staging_of(step)->reserve(device_of(step), step->slot, err);
}

struct staged_table staged_step_table(const struct staged_step *step, size_t table)
{
    ASSERT(step->count > 0);
    return staging_of(step)->table(device_of(step), step->slot, table);
}

enum status staged_step_pack(const struct staged_step *step, size_t slice, struct error *err)
{
    const struct features *features = model_graph(step->program->model)->features;
    struct scaled_batch *scaled = &step->scaled[slice];
    TRY(scaled_batch_set(scaled, step->slices[slice], step->unit, err));
    if (labels_are_scaled(features)) {
        TRY(scaled_batch_scale_labels(scaled, features, err));
    }
    staging_of(step)->pack(device_of(step), step->slot, slice, &scaled->batch,
                           program_random_key(step->program, step->slices[slice]));
    return STATUS_OK;
}

enum status staged_step_upload(const struct staged_step *step, struct error *err)
{
    return step->count == 0 ? STATUS_OK
                            : staging_of(step)->upload(device_of(step), step->slot, err);
}

enum status staged_step_start(struct staged_step *step, const float *dense, double unit,
                              struct error *err)
{
    if (unit != step->unit) {
        step->unit = unit;
        for (size_t i = 0; i < step->count; i++) {
            TRY(staged_step_pack(step, i, err));
        }
        TRY(staged_step_upload(step, err));
    }
    /* What program_finish needs to know of the step. */
    struct scaled_batch *whole = &step->program->batches[step->place];
    whole->unit = unit;
    whole->batch.rows = 0;
    for (size_t i = 0; i < step->count; i++) {
        whole->batch.rows += step->slices[i]->rows;
    }
    struct device_input input = {
        .slot = step->slot, .dense = dense, .training = true, .gradient_stays = true};
    return program_launch(step->program, step->place, input, step->slices, step->count, err);
}
