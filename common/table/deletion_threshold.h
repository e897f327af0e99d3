/* deletion_threshold.h: how cold a row is. Expiry and eviction both take the coldest rows of a
 * partition, by step and then by id, so one threshold describes all that a partition has lost. Any
 * thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Outside sync mode, a row may have been written by a send that is ahead of the reader. */
enum {
    STEPS_AHEAD_MAX = 1 << 28
};

/* The steps from a row's last update to `step`. A row keeps only 32 bits of its own. */
static inline int64_t row_age(uint64_t step, uint32_t row_step)
{
    return (int64_t)(uint32_t)(step + STEPS_AHEAD_MAX - row_step) - STEPS_AHEAD_MAX;
}

/* The warmest row that a partition has lost, as seen from a cut. Checkpoints store it. */
struct deletion_threshold {
    uint64_t age; /* 1 + that row's age; 0 if nothing was lost. */
    uint64_t id;
};

/* Whether a row, as an earlier checkpoint has it, was gone or rewritten by `cut_step`. */
static inline bool threshold_covers(struct deletion_threshold threshold, uint64_t cut_step,
                                    uint64_t id, uint32_t row_step)
{
    uint64_t age = 1 + (uint64_t)(uint32_t)(cut_step - row_step);
    return threshold.age != 0 &&
           (age > threshold.age || (age == threshold.age && id <= threshold.id));
}

/* What two thresholds cover together, as seen from the cut of `later`. That of `earlier` was
 * `steps` before it. */
static inline struct deletion_threshold
threshold_merge(struct deletion_threshold later, struct deletion_threshold earlier, uint64_t steps)
{
    earlier.age += earlier.age == 0 ? 0 : steps;
    bool is_higher = earlier.age != 0 && (later.age == 0 || earlier.age < later.age ||
                                          (earlier.age == later.age && earlier.id > later.id));
    return is_higher ? earlier : later;
}
