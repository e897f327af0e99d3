/* staged_step.h: the slices that one GPU trains in one step, in one slot of its ring. The calls go
 * in the order given here. staging.h says what they mean, and which threads may make them. */
#pragma once

#include "trainer/device/staging.h"
#include "trainer/graph/compiled_program.h"
#include "trainer/graph/scaled_batch.h"

struct staged_step {
    struct compiled_program *program;
    size_t place, slot;
    /* The caller lists up to program_options.slices, none of them empty, which stay unchanged until
     * the step has finished. With none, the calls up to the start do nothing. */
    const struct batch **slices;
    size_t count;

    struct scaled_batch *scaled; /* For each slice. */
    double unit;                 /* Of the packed weights, as in weight_unit.h. */
};

/* staged_step_fini is safe after a failure, and on a zeroed step. */
MUST_USE enum status staged_step_init(struct staged_step *step, struct compiled_program *program,
                                      size_t place, size_t slot, struct error *err);
void staged_step_fini(struct staged_step *step);

/* False if it needs staged_step_reserve, on the GPU's thread. */
MUST_USE bool staged_step_lay_out(struct staged_step *step, const size_t *distinct, double unit);
MUST_USE enum status staged_step_reserve(const struct staged_step *step, struct error *err);
struct staged_table staged_step_table(const struct staged_step *step, size_t table);
MUST_USE enum status staged_step_pack(const struct staged_step *step, size_t slice,
                                      struct error *err);
MUST_USE enum status staged_step_upload(const struct staged_step *step, struct error *err);

/* On the GPU's thread, for at least one slice. They are packed again if `unit` is another than
 * theirs. program_finish ends the step, whose dense gradient stays on the GPU. */
MUST_USE enum status staged_step_start(struct staged_step *step, const float *dense, double unit,
                                       struct error *err);
