/* rounds.h: data.watch. The job goes from one round of files to the next as others go from epoch to
 * epoch, and rests in a round with none. The main thread only.
 *
 * The servers hold the round, and the record of all files taken, beside the marks. These change
 * only when every rank has completed, and a save stores all three, so they always agree. */
#pragma once

#include "common/checkpoint/manifest.h"
#include "trainer/data/watch/watcher.h"

struct trainer;

/* Starts as {0}, with its watcher yet to be made. */
struct rounds {
    struct watcher watcher;
    struct round current;
    uint64_t scan_due_ms;
    uint64_t first_generation; /* The one that this process joined. */
    bool is_between;           /* Rank 0 has begun a round, and not yet its workers. */
};

void rounds_fini(struct rounds *rounds);

/* Rank 0, before it loads a checkpoint: takes up its round and its record. */
MUST_USE enum status rounds_restore(struct trainer *trainer, const struct manifest *manifest,
                                    struct error *err);
/* In place of session_synchronize: synchronizes, and opens the round as the trainer's `train`. */
MUST_USE enum status rounds_open(struct trainer *trainer, struct error *err);
/* Once the round's workers have started, or have failed to with `status`, which it returns. If a
 * signal has come since the last round, it saves, as the supervisor would have. */
MUST_USE enum status rounds_note_start(struct trainer *trainer, enum status status,
                                       struct error *err);
/* Rank 0, again and again while all ranks are complete. Sets `is_between` once another round
 * begins. */
MUST_USE enum status rounds_advance(struct trainer *trainer, uint64_t saved_step,
                                    struct error *err);
