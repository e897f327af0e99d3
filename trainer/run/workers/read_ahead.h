/* read_ahead.h: the slices of a trainer's sync steps, read by whichever thread has time. A thread
 * that would wait at a barrier reads a slice of a later step instead. */
#pragma once

#include "trainer/data/feed.h"
#include "trainer/run/workers/slice.h"

enum {
    /* The last step, whose gradients may still be summed; this one; and the next. */
    READ_AHEAD_STEPS = 3
};

/* Starts as {0}. Steps count from 1. */
struct read_ahead {
    const struct parameters *parameters;
    struct division division;
    size_t count;                /* Of slices in a step. */
    struct slice *slices;        /* [READ_AHEAD_STEPS][count] */
    uint64_t step;               /* The current one; 0 before the first. */
    _Atomic uint64_t last_free;  /* The last step that may be read. */
    _Atomic uint64_t first_void; /* The first step that the data does not have. */
    _Atomic(enum status) failure;
    atomic_flag has_failed;
    struct error cause;
    /* Slices of all steps so far that a thread has taken, and that have been read. */
    _Alignas(CACHE_LINE_BYTES) _Atomic uint64_t taken;
    _Atomic uint64_t done;
};

/* read_ahead_fini is safe after a failure too. */
MUST_USE enum status read_ahead_init(struct read_ahead *ahead, const struct features *features,
                                     size_t slice_rows, struct error *err);
void read_ahead_fini(struct read_ahead *ahead);

/* Reads what is left of the next step. Once all threads have called it, that step is whole. */
MUST_USE enum status read_ahead_finish(struct read_ahead *ahead, struct feed *feed,
                                       struct error *err);
/* Reads one slice, if that needs no waiting. Any failure comes from read_ahead_finish. */
bool read_ahead_try(struct read_ahead *ahead, struct feed *feed);

/* These two are for a barrier's action. The first makes the next step the current one, and returns
 * its slices, or NULL at the end of the data. The second says that the one before is done with. */
struct slice *read_ahead_turn(struct read_ahead *ahead);
void read_ahead_release(struct read_ahead *ahead);
