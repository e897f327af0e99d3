/* stopwatch.h: where a worker's time goes, for train.debug. Only that worker's thread. */
#pragma once

#include "trainer/graph/compiled_program.h"

/* Each includes the waiting that it causes. */
enum stage {
    STAGE_READ,    /* Parsing a batch. */
    STAGE_FETCH,   /* Getting its parameters. */
    STAGE_COMPUTE, /* Forward and backward, and a GPU's copies. */
    STAGE_REDUCE,  /* Sums of gradients, collectives, and an optimizer on the device. */
    STAGE_UPDATE,  /* Sending gradients; in sync mode, until the step is applied. */
    STAGE_COUNT
};

struct stopwatch {
    bool is_on;
    double lap_s;
    double seconds[STAGE_COUNT];
    size_t collectives; /* In the last step. */
};

void stopwatch_start(struct stopwatch *stopwatch, bool is_on);
/* Gives `stage` the time since the last lap. */
void stopwatch_lap(struct stopwatch *stopwatch, enum stage stage);

void stopwatch_add(struct stopwatch *sum, const struct stopwatch *part);
/* Logs the time per op and per stage, from the sum over `workers` that have ended. */
void stopwatch_log(const struct stopwatch *sum, const struct compiled_program *program,
                   size_t workers, double serial_seconds);
