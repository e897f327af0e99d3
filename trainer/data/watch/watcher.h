/* watcher.h: finds the files that data.watch has yet to train on. It polls, since a network file
 * system tells of no changes. One thread.
 *
 * `taken` is the job's record of the files that its rounds have had: a struct taken_file for each,
 * in order of `name_hash`. It goes into checkpoints as it is. */
#pragma once

#include "trainer/data/watch/round.h"

enum {
    /* A file that has gone is remembered this long: its disk may only have been unmounted. */
    WATCHER_MEMORY_S = 24 * 3600
};

struct taken_file {
    uint64_t name_hash;
    uint64_t stamp;  /* A hash of its size and its time of change. */
    uint64_t gone_s; /* When it was first missed, since 1970; 0 while it is there. */
};

struct watcher {
    const struct job *job;
    /* The owner may set these two after watcher_init. */
    bool knows_inputs; /* The job's roles are all decided. */
    bool prints_json;  /* An event for each file that is left aside. */
    struct buffer root;
    struct buffer
        untaken;     /* The new files and the strays, and since when each has been as it is. */
    size_t settling; /* How many of them wait to be taken. */
    uint64_t strays; /* How many files it has left aside. */
    uint64_t scans, first_scan_ms, last_scan_ms;
    struct error trouble; /* The last that it has warned of. */
};

/* watcher_fini is safe after a failure, and on a zeroed watcher. */
MUST_USE enum status watcher_init(struct watcher *watcher, const struct job *job,
                                  struct error *err);
void watcher_fini(struct watcher *watcher);

/* Looks once. Appends to `round`, which has its head, up to a round's worth of the files that have
 * settled, and adds them to `taken`. STATUS_AGAIN if there are none. `now_ms` is monotonic.
 * Strays are left aside; but it is STATUS_INVALID if the job has never had data, and began with one
 * that is named as data. After STATUS_CANCELLED, `round` may list files that `taken` lacks. */
MUST_USE enum status watcher_scan(struct watcher *watcher, uint64_t now_ms, uint64_t wall_s,
                                  struct buffer *taken, struct buffer *round, struct error *err);
/* How many milliseconds to rest after a scan that took `took_ms` and found nothing. */
uint64_t watcher_plan_pause(struct watcher *watcher, uint64_t took_ms);

/* Lets a later scan take the file again. */
void watcher_forget(struct buffer *taken, struct bytes name);
