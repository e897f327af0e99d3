/* session.h: a rank's part in a job: joining, agreeing with the servers on where the job stands,
 * rolling back, and saving. All of a job's state is on its servers, so a new process can pick up
 * from an old one at any point. One thread at a time. */
#pragma once

#include "common/checkpoint/manifest.h"
#include "common/client/link.h"

#define BEST_IS_NEXT_SAVE UINT64_MAX
/* A `join.fresh` that is no run's key, so whatever run the servers hold gives way. */
#define FRESH_ALWAYS 1

/* Between the lines that tell of a long wait. */
#define SESSION_NOTICE_INTERVAL_MS 10000

struct session_hooks {
    void *context;
    /* Rank 0, before a checkpoint is loaded: checks that it fits, and sets all ranks' `marks`,
     * which come zeroed. A warm start is one from `init_from`. */
    enum status (*plan)(void *context, const struct manifest *manifest, bool is_warm_start,
                        uint64_t *marks, struct error *err);
    /* Rank 0, after a load and before the job runs: may write first values. May be NULL. */
    enum status (*seed)(void *context, struct error *err);
    /* Any rank, while it waits for a job that has not begun. A failure ends the wait. May be
     * NULL. */
    enum status (*idle)(void *context, struct error *err);
    /* Rank 0, when a server wants to stop while the job, which it has rejoined, waits for another
     * rank. It is to save, and to wait for that server. May be NULL. */
    enum status (*park)(void *context, struct error *err);
    /* A rank that is no member of the elastic job that it finds running, before it asks for a
     * share: does what the others would else have to wait for. May be NULL. */
    enum status (*prepare)(void *context, struct error *err);
    /* Rank 0, once a save has its marks: appends the manifest's `checksums`. May be NULL. */
    enum status (*checksums)(void *context, struct buffer *out, struct error *err);
};

/* What session_copies.c goes by. */
struct copy_keeping {
    uint64_t wanted;      /* Disks for each share; 0 for the default. The owner sets it. */
    uint64_t silent_list; /* A hash of addresses, of which no former server has answered. */
    bool has_one_disk, has_restored, has_told_of_disks;
};

struct session {
    /* Set by the owner after session_init. */
    struct join_request join; /* What it points to must stay. */
    const char *init_from;
    uint64_t every_steps; /* The job is held at each multiple, for a save. 0 for never. */
    uint64_t eval_steps;  /* Likewise, for an evaluation. */
    uint64_t keep;
    uint64_t spared_step; /* Is kept besides, in a job with no best checkpoint; 0 for none. */
    uint64_t full_every;  /* One save in so many is full, and the rest incremental; 0 is as 1. */
    struct copy_keeping copies;
    /* The name that the job sets, and its own directory. Checkpoints there that store another name
     * are refused. Either may be NULL. */
    const char *name, *own_dir;
    uint64_t fresh_key; /* What `run.fresh` is for a run that --fresh begins with these settings. */
    uint64_t written_key; /* For its manifests, under --fresh. */
    bool is_fresh;        /* Under --fresh: only such a run is taken up. */
    bool starts_anew;     /* The directory's checkpoints are to be replaced, not resumed. */
    bool may_go_on; /* From the servers' tables, even if the job's checkpoints have vanished. */
    bool reloads;   /* Rank 0 has state of its own, so its successor rolls the job back. */
    uint64_t newest_run, newest_step; /* Of the newest checkpoint, as seen before the join. */
    struct session_hooks hooks;
    const _Atomic bool *stop; /* While it is set and true, waits end with STATUS_CANCELLED. */

    uint64_t patience_ms; /* Unless it is 0, a call that takes longer is STATUS_UNAVAILABLE. */

    /* Where this rank goes on from, after session_synchronize. */
    uint64_t step;
    uint64_t *marks;       /* [join.workers] */
    size_t members, place; /* How many ranks take part, and how many of those are below this one. */
    /* Rank 0's `plan` and `seed` may set these two, which start at 0 with each load. All ranks
     * learn the first; the second goes into each save. */
    uint64_t epochs;
    struct validation_state validation;
    /* In a job of rounds: the files in training, and at rank 0 all so far. Rank 0 sets them in
     * `plan` and before an advance, and they go to the servers and into each save. Empty with each
     * load. */
    struct buffer round, taken;

    struct run run;      /* That the job's generation belongs to. */
    uint64_t saved_step; /* Of the run's newest checkpoint that is known of; 0 if none is. */

    /* Rank 0: the last that it told the servers, or lower while it prepares a save. Any thread. */
    _Atomic uint64_t hold_step;

    struct link *link;
    struct call *call;
    uint64_t routing; /* Unless it is 0, calls are STATUS_MOVED once the servers have changed. */
    struct buffer rank_flags; /* Of an elastic job: all servers' as one, at the last survey. */
    bool is_ready;            /* Its surveys ask for a share. */
    bool must_regroup;        /* Rank 0 ends its workers for that, so it goes through with it. */
    bool joined, has_synchronized;
    bool knows_run;            /* `run` is set, and a rollback stays in it. */
    bool spares_tables;        /* The failure is no reason to end the job on the servers. */
    bool is_leading;           /* Rank 0 knows enough of the generation to save it. */
    bool is_ending;            /* Its requests serve a last save, so no absent rank fails them. */
    uint64_t listed_run;       /* The highest id of a run that session_list last saw. */
    bool server_is_stopping;   /* As last seen. A save or a release then leaves the job held. */
    struct manifest last_save; /* By this process in this generation, if its save_id is not 0. */
    struct manifest half_committed; /* Likewise: one that reached only some of the disks. */
};

/* `link` must outlive the session. session_fini is safe after a failure. */
MUST_USE enum status session_init(struct session *session, struct link *link, struct error *err);
void session_fini(struct session *session);

static inline bool session_is_elastic(const struct session *session)
{
    return session->join.ranks_max != 0;
}

/* STATUS_CANCELLED if the owner has asked for a stop. */
MUST_USE enum status session_check_stop(const struct session *session, struct error *err);

/* Sends a request with no rows, and waits. The replies are in session->call. */
MUST_USE enum status session_call(struct session *session, const struct message *request,
                                  struct error *err);

/* Takes the rank. */
MUST_USE enum status session_join(struct session *session, struct error *err);
uint64_t session_next_generation(const struct session *session);
/* Rank 0: begins a new generation of the session's run; an empty one if `load` has no manifest. */
MUST_USE enum status session_load(struct session *session, const struct load_request *load,
                                  struct error *err);

/* Rank 0, once all ranks have completed: has them synchronize again, and train up to `epochs`. */
MUST_USE enum status session_advance(struct session *session, uint64_t epochs, struct error *err);

/* Asks every server, and sums up. `agreed` says whether all run in one generation. */
MUST_USE enum status session_survey(struct session *session, struct job_state *sum, bool *agreed,
                                    struct error *err);
/* All servers' states as one: the lowest step and count of complete ranks, and the sum of rows.
 * STATUS_STALE if any has left this session's generation. STATUS_END, with the state, if the job
 * has finished. */
MUST_USE enum status session_state(struct session *session, struct job_state *state,
                                   struct error *err);
/* The first server's state, once its count of events is not state->events, or after a while. */
MUST_USE enum status session_watch(struct session *session, struct job_state *state,
                                   struct error *err);
/* The same, but it does not wait past `until_ms`. */
MUST_USE enum status session_watch_until(struct session *session, uint64_t until_ms,
                                         struct job_state *state, struct error *err);

/* Brings `saved_step` up to date, if the first server answers. */
void session_note_saves(struct session *session);

/* These tell the servers if they can, and wait only briefly. */
void session_finish(struct session *session);
void session_abort(struct session *session, enum status status, const struct error *cause);

/* After session_synchronize: fetches `round` and `taken`. */
MUST_USE enum status session_read_round(struct session *session, struct error *err);
/* Any rank: ends this generation, so that rank 0 loads the last checkpoint. */
MUST_USE enum status session_roll_back(struct session *session, struct error *err);
