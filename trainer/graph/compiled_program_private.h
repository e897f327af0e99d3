/* compiled_program_private.h: a program's insides, for the other files of this folder. */
#pragma once

#include "trainer/device/device.h"
#include "trainer/graph/compiled_program.h"
#include "trainer/graph/plan.h"
#include "trainer/graph/scaled_batch.h"

/* Where a field's entries lie in the scope, in one step. */
struct entry_region {
    size_t start, entries;
};

struct compiled_program {
    const struct job *job;
    const struct model *model;
    struct program_options options;
    struct plan plan; /* Holds no addresses, so all places share it. */
    size_t columns;   /* Of its scores or vectors. */
    size_t *table_widths;
    struct entry_region *regions; /* [places][field_count] */
    struct device **devices;      /* [places]; each holds its place's local scope. */
    struct scaled_batch *batches; /* [places]: of the step that each has started. */
    double *seconds; /* [places][calls of plan.train]; NULL unless the program is timed. */
};

uint64_t program_random_key(const struct compiled_program *program, const struct batch *batch);
/* Queues a step on so many slices. Its size and timing are filled in here. */
MUST_USE enum status program_launch(struct compiled_program *program, size_t place,
                                    struct device_input step, const struct batch *const *slices,
                                    size_t count, struct error *err);
