/* activity.h: what a trainer's process is doing, noted for whoever reports on it. Any thread. */
#pragma once

#include <stdint.h>

enum activity_phase {
    ACTIVITY_CHECKING,
    ACTIVITY_JOINING,
    ACTIVITY_TRAINING,
    ACTIVITY_SAVING,
    ACTIVITY_EVALUATING
};

struct activity {
    enum activity_phase phase;
    uint64_t step; /* The job's, as last heard. */
    uint64_t rows; /* Trained by this process. */
};

void activity_set_phase(enum activity_phase phase);
void activity_set_step(uint64_t step);
void activity_add_rows(uint64_t rows);

struct activity activity_now(void);
