/* shard_private.h: the inside of a shard. requests.c takes each request, updates.c moves rows,
 * memory_limit.c keeps to the limit of memory, and saver.c and loader.c reach the disk. */
#pragma once

#include "common/base/thread.h"
#include "common/checkpoint/folder.h"
#include "common/shard/shard.h"
#include "common/table/merge.h"
#include "common/table/snapshot.h"

/* With this many bytes of rows copied aside for a save, updates wait for the disk. */
enum {
    SAVE_BACKLOG_BYTES_MAX = 8 << 20
};

struct shard {
    /* Fixed. */
    struct message job; /* The first JOIN; it points into `description`. */
    struct buffer description;
    struct schema schema;
    struct shard_host host;
    struct reclaimable reclaimable; /* A reader's tables. */

    /* Under the monitor's lock. The tables themselves are used outside it, by those whom
     * `reading` and ledger.applying count. */
    struct monitor monitor;
    struct ledger ledger;
    struct table *tables[TABLES_MAX];
    struct snapshot *snapshots[TABLES_MAX];
    size_t reading;
    bool is_evicting, is_full;  /* For want of memory. */
    bool has_been_under_limit;  /* Since the load. */
    uint64_t staged_bytes;      /* The most that applying what is staged may take. */
    struct buffer round, taken; /* Kept for the ranks, by the first shard. */
    struct buffer checksums;    /* Likewise: of the data files, since the last load. */
    uint64_t final_rows;        /* Once the job has finished, and the tables are gone. */
    struct buffer *staged;      /* For each rank, its sends in this step. */
    struct merge *sums;         /* For each table; used by whoever applies the step. */

    /* For reports, under no lock. Until the first commit, the time is that of the job's start. */
    _Atomic uint64_t failed_saves, saved_at_us;

    /* Under `disk_lock`, which is taken first: slow requests run one at a time. */
    pthread_mutex_t disk_lock;
    struct folder dir;
    int lock_fd;
    struct reply last_save; /* For a SAVE that comes again. */
};

void shard_lock(struct shard *shard);
/* Wakes whoever waits, if the ledger has changed. */
void shard_unlock(struct shard *shard);
/* The same, without letting go of the lock. */
void shard_publish(struct shard *shard);
/* Needs the lock, and the disk lock unless the job is a reader, which never saves. Waits until
 * nobody uses the tables, and frees them. */
void shard_drop_tables(struct shard *shard);
/* Needs the lock. Ends a use of the tables that `reading` counts. */
void shard_end_reading(struct shard *shard);
/* Needs the lock. The ledger's part of a STATE reply, and the tables' size. */
void shard_fill_state(const struct shard *shard, struct message *state);
/* Call it without the lock. A failed job lets go of its directory at once, though a frozen trainer
 * may keep it alive. Whoever has the disk at that moment calls this afterwards. */
void shard_let_go_if_failed(struct shard *shard);

/* requests.c. Needs the lock. Checks the seat, the job's phase and the request's generation. */
MUST_USE enum status shard_admit(struct shard *shard, const struct request *request,
                                 struct error *err);

/* report.c. Call it without the lock, after a slow request. */
void shard_note_outcome(struct shard *shard, const struct message *request, enum status status);

/* updates.c. These take the lock themselves. */
enum status shard_prefetch(struct shard *shard, const struct request *request, struct error *err);
enum status shard_send(struct shard *shard, const struct request *request, struct reply *reply,
                       struct error *err);
/* These need the lock. The second lets go of it while it applies a sync step, if one is due. */
size_t shard_backlog_bytes(const struct shard *shard);
void shard_advance(struct shard *shard);

/* memory_limit.c. These need the lock. The first judges a send that is not a retry. If it fails and
 * sets `refuses_rows`, the send is still to be applied to the rows that exist. */
MUST_USE enum status shard_check_memory(struct shard *shard, const struct request *request,
                                        bool *refuses_rows, struct error *err);
void shard_note_staged(struct shard *shard, const struct rows *rows);
/* Fails the job once it has been saved for want of memory, or cannot be. */
MUST_USE enum status shard_end_if_full(struct shard *shard, struct error *err);
/* Call it without the lock, before a save: takes the reserve back from readers. */
void shard_claim_reserve(struct shard *shard);
/* Needs the disk lock alone. As table_restore, within the limit. */
MUST_USE enum status shard_restore(struct shard *shard, size_t table, const void *rows,
                                   size_t count, struct error *err);

/* loader.c. These need the disk lock alone. The first opens and locks the job's directory, if it
 * has one to write in. */
MUST_USE enum status shard_take_directory(struct shard *shard, struct error *err);
void shard_release_directory(struct shard *shard);

/* loader.c and saver.c. These take both locks themselves. */
enum status shard_load(struct shard *shard, const struct request *request, struct error *err);
enum status shard_save(struct shard *shard, const struct request *request, struct reply *reply,
                       struct error *err);
enum status shard_commit(struct shard *shard, const struct request *request, struct error *err);
enum status shard_retire(struct shard *shard, const struct request *request, struct error *err);
enum status shard_sweep(struct shard *shard, const struct request *request, struct error *err);
