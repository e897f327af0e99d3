/* message.h: the requests and replies between trainers and shards. docs/wire.md says which fields
 * each type uses. An embedded trainer passes the same structs with no wire between. No I/O. */
#pragma once

#include "common/base/record.h"

/* The numbers in this file travel on the wire: add to the end, and never renumber. */
enum message_type {
    MESSAGE_REPLY,
    MESSAGE_HEARTBEAT,
    /* These need no job. */
    MESSAGE_STATUS,
    MESSAGE_DROP,
    MESSAGE_LIST,
    MESSAGE_READ_MANIFEST,
    MESSAGE_VERIFY,
    MESSAGE_JOIN,
    /* From any rank. */
    MESSAGE_STATE,
    MESSAGE_PREFETCH,
    MESSAGE_SEND,
    MESSAGE_BATCH_BARRIER,
    MESSAGE_FETCH_BARRIER,
    MESSAGE_COMPLETE,
    MESSAGE_WANT_SAVE,
    MESSAGE_ABORT,
    MESSAGE_FINISH,
    /* From rank 0. */
    MESSAGE_LOAD,
    MESSAGE_OPEN,
    MESSAGE_HOLD,
    MESSAGE_SAVE,
    MESSAGE_COMMIT,
    MESSAGE_SWEEP,
    MESSAGE_ADVANCE,
    /* Needs no job. */
    MESSAGE_READ_ROWS,
    MESSAGE_PRUNE,  /* Needs no job. */
    MESSAGE_RETIRE, /* From rank 0. */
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

/* The `kind` of a STATE. */
enum {
    STATE_WITH_ROUND = 1,
    STATE_REPORT_CHECKSUMS,  /* The server keeps the checksums of data files in `list`. */
    STATE_EXCHANGE_CHECKSUMS /* And it replies with all that it has. */
};

/* The `kind` of a BATCH_BARRIER, of a SAVE and of a SWEEP. */
enum {
    BARRIER_NO_WAIT = 1,
    SAVE_AS_IT_IS = 1,
    SWEEP_INTERRUPTED = 1
};

#define HOLD_NEVER UINT64_MAX
/* In a trainer's `settings`. By default it follows the machine, not the job file. */
#define THREADS_KEY "threads"

struct message {
    uint64_t type;
    uint64_t id;         /* Pairs a reply with its request. */
    uint64_t generation; /* Of the job's history; each load begins a new one. */
    uint64_t status;     /* Of a reply or an abort, with `error`. */
    /* The request serves the job's last save before it stops, so no absent rank fails it. */
    uint64_t ending;

    /* Who joins what. */
    uint64_t rank, trainers, workers;
    uint64_t shard, shards;
    uint64_t token, attempt; /* The process, and its count of connections to this server. */
    uint64_t rejoin;         /* This process has held the rank before. */
    uint64_t sync, supervised, read_only, fresh;
    uint64_t deadline_ms;
    uint64_t message_bytes_max;
    struct bytes schema, settings;

    /* Transfers. */
    uint64_t kind; /* A table_read or a table_write. */
    uint64_t bf16; /* The values travel as bfloat16. */
    uint64_t worker, sequence;
    uint64_t steps; /* How far a send moves the job's step, outside sync mode. */
    double weight;  /* The values are divided by it. */
    /* Both `weight` and the values have been divided by it. 0 means 1. */
    double weight_unit;

    /* The job's state. */
    uint64_t phase, step;
    uint64_t run;     /* Its id; `fresh` is the rest of it. */
    uint64_t failure; /* The status for which the save is wanted, if any. */
    uint64_t epochs;  /* How many the ranks are to have trained when they complete. */
    uint64_t barrier; /* 1 + the last step for which this rank's batch barrier is in. */
    uint64_t events, wait_ms;
    uint64_t absent, first_absent;
    uint64_t complete, held, saving, save_wanted, saved_step;
    uint64_t stopping; /* From a server: it waits for a save. In a HOLD: it need wait no more. */
    uint64_t rows, bytes;
    struct bytes late;  /* In a STATUS, a header for each rank that is late. */
    struct bytes marks; /* For each worker, a uint64_t: its lowest sequence not yet applied. */
    struct bytes round, taken; /* The files in training, and all so far. Only trainers read them. */

    /* Checkpoints. */
    uint64_t save_id, hold_step, keep, best_step;
    uint64_t offset; /* In a file of rows. */
    struct bytes manifest;
    struct bytes list; /* Steps, file entries or job states, by the request's type. */

    char name[JOB_NAME_BYTES];
    char host[HOST_NAME_BYTES];
    char dir[DIR_BYTES];
    char error[ERROR_MESSAGE_BYTES];
    /* In hex, the id by which trainers that hold the dense parameters find each other. */
    char communicator[COMMUNICATOR_TEXT_BYTES];

    struct bytes payload; /* Not in the header. */
    size_t server;        /* Nor is this: the one to ask, in a READ_ROWS. */
    /* Nor this: if it is set and turns true, nobody waits for the answer to a VERIFY any more. */
    const _Atomic bool *stop;
};

/* The keys of a header. */
extern const struct record_field message_fields[];

/* Whether it must not overtake an earlier send. */
bool message_is_ordered(uint64_t type);
/* Whether it is about the checkpoints on a server's disk, and needs no job. */
bool message_is_for_catalog(uint64_t type);
/* Whether serving it may wait for the disk, or take long for another reason. */
bool message_is_slow(uint64_t type);
const char *phase_name(uint64_t phase);

/* Appends the header alone. */
void message_encode(const struct message *message, struct buffer *out);
/* Reads one header and moves `input` past it. The result points into `input`. */
MUST_USE enum status message_decode(struct bytes *input, struct message *message,
                                    struct error *err);

/* Item `index` of an array of uint64_t that may be unaligned. */
uint64_t integer_at(struct bytes integers, size_t index);
