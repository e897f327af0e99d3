/* message.h: the requests and replies between trainers and shards. A message is a small header and
 * the body of its type. An embedded trainer passes the same structs with no wire between. No I/O.
 *
 * A new type needs its number and bodies here, a row in message.c, and a case where it is served.
 * docs/internals/wire.md says what each one does. */
#pragma once

#include "common/base/record.h"

/* The numbers in this file travel on the wire: add to the end, and never renumber. */
enum message_type {
    MESSAGE_REPLY,
    MESSAGE_HEARTBEAT,
    MESSAGE_STATUS,
    MESSAGE_DROP,
    MESSAGE_LIST,
    MESSAGE_READ_MANIFEST,
    MESSAGE_VERIFY,
    MESSAGE_JOIN,
    MESSAGE_STATE,
    MESSAGE_PREFETCH,
    MESSAGE_SEND,
    MESSAGE_BATCH_BARRIER,
    MESSAGE_FETCH_BARRIER,
    MESSAGE_COMPLETE,
    MESSAGE_WANT_SAVE,
    MESSAGE_ABORT,
    MESSAGE_FINISH,
    MESSAGE_LOAD,
    MESSAGE_OPEN,
    MESSAGE_HOLD,
    MESSAGE_SAVE,
    MESSAGE_COMMIT,
    MESSAGE_SWEEP,
    MESSAGE_ADVANCE,
    MESSAGE_READ_ROWS,
    MESSAGE_PRUNE,
    MESSAGE_RETIRE,
    MESSAGE_READ_ROUND,
    MESSAGE_CHECKSUMS,
    MESSAGE_VANISHED,
    MESSAGE_LOCATE,
    MESSAGE_COPY,
    MESSAGE_FIND_JOB,
    MESSAGE_RESIZE,
    MESSAGE_AWAIT_PLACEMENT,
    MESSAGE_PLACE,
    MESSAGE_PULL,
    MESSAGE_READ_PARTITIONS,
    MESSAGE_SHED,
    MESSAGE_REGROUP,
    MESSAGE_TYPE_COUNT
};

enum phase {
    PHASE_NEW,     /* No tables yet. */
    PHASE_LOADING, /* Reading a checkpoint, or failed to. */
    PHASE_LOADED,  /* Rank 0 may write first values. */
    PHASE_RUNNING,
    PHASE_FINISHED,
    PHASE_FAILED,
    PHASE_COUNT
};

enum late_reason {
    LATE_NOT,
    LATE_SLOW,   /* It is alive. */
    LATE_SILENT, /* It is connected, and sends not even heartbeats. */
    LATE_ABSENT,
    LATE_COUNT
};

enum {
    JOB_NAME_BYTES = 256,
    HOST_NAME_BYTES = 96,
    COMMUNICATOR_TEXT_BYTES = 264,
    DIR_BYTES = 1024
};

#define HOLD_NEVER UINT64_MAX
#define GATE_AT_NEXT_STEP UINT64_MAX
/* In a trainer's `settings`. By default it follows the machine, not the job file. */
#define THREADS_KEY "threads"

/* Marks are a uint64_t for each worker: its lowest sequence number that is not yet applied. */
struct job_state {
    uint64_t phase, generation, step;
    uint64_t run, fresh; /* The two parts of a struct run. */
    uint64_t epochs;     /* How many the ranks are to have trained when they complete. */
    uint64_t events;     /* Counts the changes that a supervisor wants to hear of. */
    uint64_t trainers, complete, absent, first_absent; /* Of the members. */
    uint64_t held, saving, save_wanted, saved_step;
    uint64_t failure;         /* The status for which the save is wanted, if any. */
    uint64_t stopping;        /* The server waits for a last save. */
    uint64_t was_interrupted; /* Rank 0 saved because it was told to stop. */
    uint64_t rows, bytes;
    /* In an elastic job. */
    uint64_t old_generation; /* The one before, unless this one began with a load. */
    struct bytes rank_flags; /* As in rank_flags.h. */
    /* For the rank that asks. */
    uint64_t barrier; /* 1 + the last step for which its batch barrier is in. */
    struct bytes marks;
    /* In hex, the id by which trainers that hold the dense parameters find each other. */
    char communicator[COMMUNICATOR_TEXT_BYTES];
};

/* The reply to a STATUS has a record of this for each job. */
struct job_summary {
    char name[JOB_NAME_BYTES], dir[DIR_BYTES];
    uint64_t shard, shards;
    struct job_state state;
    struct bytes hosts; /* Text. */
    struct bytes late;  /* A record of a late_rank for each. */
    struct bytes placement;
    uint64_t moving; /* Partitions that are being copied. */
};

struct late_rank {
    uint64_t rank, reason, is_awaited, duration_ms, steps_behind;
    char host[HOST_NAME_BYTES];
};

struct join_request {
    char name[JOB_NAME_BYTES], dir[DIR_BYTES], host[HOST_NAME_BYTES];
    struct bytes schema, settings;
    uint64_t trainers, workers, sync, supervised, read_only, shard, shards;
    uint64_t rank, deadline_ms;
    uint64_t token, attempt; /* The process, and its count of connections to this server. */
    uint64_t rejoin;         /* This process has held the rank before. */
    uint64_t fresh;          /* If set, an unused job whose run has another `fresh` gives way. */
    uint64_t replicas;       /* 0 for a job with no placement. */
    uint64_t is_by_name; /* `shard` is from a placement, and not from a list of the trainer's. */
    uint64_t supersedes; /* An unused job with a placement up to this version gives way. */
    uint64_t dropped_in; /* A version in which this server is no member, or 0. */
    /* Unless the first is 0, the job is elastic: any ranks below it may take part. */
    uint64_t ranks_max, failover_ms;
};

/* All that rank 0 wants of one server. */
struct place_request {
    uint64_t round; /* The report repeats it. */
    uint64_t version, slot;
    struct bytes placement; /* Unless the server is known to have it. */
    uint64_t only_asks;
    uint64_t is_update; /* A server that has no placement has restarted, and is not to take it. */
    uint64_t is_confirmed; /* It has taken effect. */
    uint64_t gate;         /* A step, GATE_AT_NEXT_STEP, or 0 for none. */
    uint64_t moving, resize;
};

struct place_report {
    uint64_t round, version, phase, generation, step;
    uint64_t gate, is_sealed, has_surplus;
    uint64_t is_stopping, is_leaving; /* The second: it waits only to be dropped. */
    uint64_t absent, bytes;
    struct bytes placement; /* If it is later than the request's. */
    uint64_t resize;
    struct bytes wanted; /* Likewise: the addresses that this resize lists. */
};

struct pull_request {
    uint64_t version;
    struct bytes target; /* The placement that is to come. */
    uint64_t is_first, is_gentle, is_last;
    uint64_t expected_bytes, deadline_ms;
};

struct partitions_request {
    char name[JOB_NAME_BYTES], dir[DIR_BYTES];
    uint64_t version, table_index, takes_all, since, cursor;
    struct bytes partitions; /* A partition_set. */
    uint64_t wants_ledger;   /* In place of rows. */
};

struct find_request {
    char name[JOB_NAME_BYTES], dir[DIR_BYTES];
    uint64_t resize; /* In a RESIZE. */
    struct bytes wanted;
};

/* The reply to a FIND_JOB, a RESIZE or an AWAIT_PLACEMENT. */
struct found_job {
    struct bytes placement; /* Empty if the server has no such job, or none with a placement. */
    uint64_t slot, phase, step, saved_step, moving;
    uint64_t trainers, has_leader; /* That are there. */
    uint64_t process;              /* Tells one server under two names. */
};

struct send_request {
    uint64_t kind; /* A table_write. */
    uint64_t bf16; /* The values travel as bfloat16. */
    uint64_t worker, sequence;
    uint64_t leaf; /* In sync mode, its place in the step's sum, as in tree_sum.h. */
    /* It does not travel. If it is set, an embedded trainer's threads will write the rows as the
     * whole step, in so many parts. Only the ids need be there yet. */
    size_t own_parts;
    uint64_t steps;     /* How far it moves the job's step, outside sync mode. */
    double weight;      /* The values are divided by it. */
    double weight_unit; /* Both `weight` and the values have been divided by it. 0 means 1. */
};

/* Work on one server's copy of a share. */
struct copy_task {
    uint64_t share, server;
};

/* A copy to read from. The identity is a share_copy's. */
struct copy_source {
    uint64_t share, server, identity;
};

struct copy_sources {
    struct bytes sources;   /* Of copy_source, each share's best first. */
    struct bytes addresses; /* Of the servers that they number, each with a NUL. */
};

/* A file that a VERIFY has found missing or damaged. */
struct file_fault {
    uint64_t share, table, index, is_missing;
};

struct copy_request {
    struct bytes manifest;
    uint64_t depth;   /* How many folders `previous` down it lies. */
    uint64_t commits; /* The manifest is to be put in place too. */
    uint64_t shard;   /* The number of the server that is asked. */
    struct bytes tasks;
    struct copy_sources from;
};

struct load_request {
    uint64_t step, run, fresh;
    struct bytes marks, manifest; /* Either may be empty. */
    char dir[DIR_BYTES];
    struct copy_sources from;
};

struct open_request {
    uint64_t epochs;
    struct bytes round, taken; /* The files in training, and all so far. Only trainers read them. */
    struct bytes members;      /* Rank flags, in an elastic job. */
    char communicator[COMMUNICATOR_TEXT_BYTES];
};

struct advance_request {
    uint64_t old_generation, epochs;
    struct bytes round, taken;
};

struct regroup_request {
    uint64_t old_generation, step, epochs, hold_step;
    struct bytes members; /* Rank flags. */
};

struct save_request {
    uint64_t save_id, step, hold_step;
    uint64_t as_it_is; /* The server cuts where it is, and not at `marks`. */
    struct bytes marks;
    struct bytes base; /* The manifest to build on, if any. */
    /* The share that this server writes. With no `shards`, it is the one that it joined as. */
    uint64_t shard, shards;
    struct bytes partitions; /* As a manifest's. */
};

struct sweep_request {
    uint64_t step, keep, best_step, copied_step, replaced_step, spared_save, has_run, run;
    uint64_t was_interrupted;
    uint64_t is_finished; /* It is about a finished job, and needs no generation. */
};

struct retire_request {
    struct bytes manifest, kept_steps;
    uint64_t in_previous; /* It is about the folder `previous`, and what that keeps in turn. */
};

/* About the checkpoints in a directory on a server's disk. */
struct catalog_request {
    char dir[DIR_BYTES];
    union {
        struct {
            uint64_t step;
        } read_manifest;
        struct {
            struct bytes manifest;
        } locate;
        struct verify_request {
            struct bytes manifest, tasks;
            uint64_t shard; /* The number of the server that is asked. */
            uint64_t marks_damage;
        } verify;
        struct read_rows_request {
            uint64_t step, save_id, shard, offset;
            char table[JOB_NAME_BYTES];
            size_t server; /* The one to ask. It does not travel. */
        } read_rows;
        struct prune_request {
            uint64_t step, save_id; /* Of the newest whole checkpoint. */
            uint64_t dry_run;
            struct bytes kept_steps;
        } prune;
    };
};

struct message {
    uint64_t type;
    uint64_t id; /* Pairs a reply with its request. */

    /* In a request. */
    uint64_t generation; /* Each load, advance or regroup of the job begins a new one. */
    uint64_t ending;     /* It serves the job's last save, so no absent rank fails it. */
    uint64_t layout;     /* Of the placement by which it was addressed. */

    /* In a reply. */
    uint64_t answers; /* The request's type; 0 in a refusal, which has no body. */
    uint64_t status;
    char error[ERROR_MESSAGE_BYTES];

    union {
        struct join_request join;
        struct send_request send;
        struct load_request load;
        struct open_request open;
        struct advance_request advance;
        struct regroup_request regroup;
        struct save_request save;
        struct sweep_request sweep;
        struct retire_request retire;
        struct copy_request copy;
        struct catalog_request catalog;
        struct place_request place;
        struct pull_request pull; /* A SHED has only its version. */
        struct partitions_request partitions;
        struct find_request find;
        struct place_report place_reply;
        struct found_job found;
        struct {
            uint64_t version;
        } await;
        struct {
            uint64_t duration_ms;
        } pull_reply;
        struct {
            struct bytes rows;
            uint64_t cursor, step, is_over;
        } partitions_reply;
        struct job_state state; /* The reply to a STATE. */
        struct {
            uint64_t deadline_ms;
        } heartbeat;
        struct {
            char name[JOB_NAME_BYTES];
        } drop;
        struct {
            uint64_t events, wait_ms;
            uint64_t is_ready; /* The rank asks for a share of an elastic job. */
        } watch;               /* A STATE. */
        struct {
            uint64_t kind, bf16;
            uint64_t step; /* It is answered once the job has reached this step. */
        } prefetch;        /* Its kind is a table_read. */
        struct {
            uint64_t step, no_wait;
        } barrier;
        struct {
            uint64_t failure;
        } want_save;
        struct {
            uint64_t step, fresh;
        } vanished;
        struct {
            uint64_t status;
            char cause[ERROR_MESSAGE_BYTES];
        } abort;
        struct {
            uint64_t hold_step, may_stop;
        } hold;
        struct {
            struct bytes manifest;
            uint64_t is_finished;
        } commit;
        struct {
            struct bytes list;
            uint64_t wants_all;
        } checksums;

        struct {
            struct bytes jobs;
        } status_reply;
        struct {
            uint64_t dropped;
        } drop_reply;
        struct {
            struct bytes steps, runs;
            uint64_t is_replacing;
            uint64_t vanished_step, vanished_fresh;
        } list_reply;
        struct {
            struct bytes manifest;
            char damage[ERROR_MESSAGE_BYTES];
        } manifest_reply;
        struct {
            struct bytes faults, damage;
        } verify_reply;
        struct {
            struct bytes copies;
            uint64_t machine;
        } locate_reply;
        struct {
            char trouble[ERROR_MESSAGE_BYTES];
        } copy_reply;
        struct {
            struct bytes excerpt;
            uint64_t file_bytes;
        } rows_reply;
        struct {
            uint64_t files, bytes;
        } prune_reply;
        struct {
            uint64_t message_bytes_max, dropped_steps;
        } join_reply;
        struct {
            uint64_t step;
        } step_reply; /* To a send, a barrier, a COMPLETE or a WANT_SAVE. */
        struct {
            uint64_t step;
            struct bytes marks;
        } hold_reply;
        struct {
            uint64_t step;
            struct bytes files, bases;
        } save_reply;
        struct {
            uint64_t phase, generation;
            struct bytes round, taken;
        } round_reply;
        struct {
            struct bytes list;
        } checksums_reply;
    };

    struct bytes payload; /* It follows the encoded fields. */
    /* This does not travel. If it is set and turns true, nobody waits for a VERIFY or a COPY any
     * more. */
    const _Atomic bool *stop;
    /* Nor does this. Unless it is 0, the call is only for the servers that a server_plan names. */
    uint64_t routing;
};

enum sender {
    FROM_ANYONE, /* It needs no job. */
    FROM_ANY_RANK,
    FROM_RANK_0
};

enum trait {
    ORDERED = 1,        /* It must not overtake an earlier send. */
    NEEDS_DISK = 2,     /* Or it may take long for another reason. */
    ANY_GENERATION = 4, /* The job's generation need not be the request's. */
    AFTER_FINISH = 8,   /* A finished job still serves it. */
    FIRST_SERVER = 16,  /* No other is asked. */
    ANY_PLACEMENT = 32, /* The server need not be a member, or have the request's layout. */
    ENDS_JOB = 64,      /* Servers that have been joined and are no members get it too. */
};

struct message_spec {
    const char *name;
    enum sender sender;
    unsigned traits;
    const struct record_field *request, *reply; /* NULL if there is no body. */
};

extern const struct record_field job_summary_fields[], late_rank_fields[];

/* An unknown type is called "other", and has no traits. */
const struct message_spec *message_spec(uint64_t type);
bool message_has(uint64_t type, enum trait trait);
/* Whether it is about the checkpoints on a server's disk, and needs no job. */
bool message_is_for_catalog(uint64_t type);
/* Those of its header and of its body. */
const struct record_field *message_fields(const struct message *message);
/* Tells the server its place among the job's, if the request's type has fields for that. */
void message_set_shard(struct message *request, size_t shard, size_t shards);
const char *phase_name(uint64_t phase);

/* Appends all but the payload. */
void message_encode(const struct message *message, struct buffer *out);
/* Reads what message_encode wrote, and moves `input` past it. The result points into `input`. */
MUST_USE enum status message_decode(struct bytes *input, struct message *message,
                                    struct error *err);

/* Item `index` of an array of uint64_t that may be unaligned. */
uint64_t integer_at(struct bytes integers, size_t index);
