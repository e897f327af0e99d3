/* shard_state.h: the inside of a shard, and what all its parts do with it. Private to this
 * folder. */
#pragma once

#include "common/base/thread.h"
#include "common/checkpoint/folder.h"
#include "common/shard/ownership.h"
#include "common/shard/request.h"
#include "common/table/snapshot.h"
#include "common/table/tree_sum.h"
#include "common/table/writes.h"

/* With this many bytes of rows copied aside for a save, updates wait for the disk. */
enum {
    SAVE_BACKLOG_BYTES_MAX = 8 << 20
};

/* The sync step that is being applied, in parts that each own some partitions. */
struct applied_step {
    uint64_t generation, step;
    double weight;
    bool is_awaited;       /* By a barrier. If not, its end need wake nobody. */
    struct buffer sends;   /* Of struct listed_send. */
    struct tree_sum *sums; /* [sum_count], which is [the most parts][tables] */
    size_t sum_count;
    struct pool_task task;
    /* Under the lock. */
    size_t parts_left;
    size_t written[TABLES_MAX];
};

struct shard {
    /* Fixed. */
    struct join_request job; /* The first JOIN; it points into `description`. */
    struct buffer description;
    struct schema schema;
    struct shard_host host;
    struct reclaimable reclaimable; /* A reader's tables. */

    /* Under the monitor's lock. The tables themselves are used outside it, by those whom
     * `reading` and ledger.applying count. */
    struct monitor monitor;
    struct ledger ledger;
    struct ownership ownership;
    struct table *tables[TABLES_MAX];
    struct snapshot *snapshots[TABLES_MAX];
    size_t reading;
    bool is_evicting, is_full;  /* For want of memory. */
    bool has_been_under_limit;  /* Since the load. */
    uint64_t staged_bytes;      /* The most that applying what is staged may take. */
    struct buffer round, taken; /* Kept for the ranks. */
    struct buffer checksums;    /* Likewise: of the data files, since the last load. */
    uint64_t final_rows;        /* Once the job has finished, and the tables are gone. */
    struct buffer *staged;      /* For each rank, its sends in this step. */
    struct applied_step applied;

    /* For reports, under no lock. Until the first commit, the time is that of the job's start. */
    _Atomic uint64_t failed_saves, saved_at_us;

    pthread_mutex_t move_lock; /* Taken before the disk lock: one pull or shed runs at a time. */

    /* Under `disk_lock`, which is taken first: slow requests run one at a time. */
    pthread_mutex_t disk_lock;
    struct folder dir;
    int lock_fd;
    /* For a SAVE that comes again: its id, its step, and its file entries and then bases. */
    uint64_t last_save_id, last_save_step;
    struct buffer last_save_entries;
};

void shard_lock(struct shard *shard);
/* Wakes whoever waits, if the ledger has changed. */
void shard_unlock(struct shard *shard);
/* The same, without letting go of the lock. */
void shard_publish(struct shard *shard);
/* Needs the lock, and the disk lock unless the job is a reader, which never saves. Waits until
 * nobody uses the tables, and frees them. */
void shard_drop_tables(struct shard *shard);
/* Needs both locks. The same, and then makes empty ones. */
MUST_USE enum status shard_create_tables(struct shard *shard, struct error *err);
/* While no step is being applied. */
void shard_free_sums(struct shard *shard);
/* Needs the lock. Ends a use of the tables that `reading` counts. */
void shard_end_reading(struct shard *shard);
/* Needs the lock. The ledger's part of a STATE reply, and the tables' size. */
void shard_fill_state(const struct shard *shard, struct job_state *state);
/* Needs the lock. The same, but of the rows only those that no other server counts. */
void shard_fill_share(const struct shard *shard, struct job_state *state);
/* Call it without the lock. A failed job lets go of its directory at once, though a frozen trainer
 * may keep it alive. Whoever has the disk at that moment calls this afterwards. */
void shard_let_go_if_failed(struct shard *shard);

/* Needs the lock. The bytes of rows that are copied aside for a save. */
size_t shard_backlog_bytes(const struct shard *shard);

/* These are for a caller whom ledger.applying counts. The second comes after a step's writes, so
 * that they see the same rows expired as its reads did. `numbers` is NULL, or has for each table
 * those of table_read_owned. */
MUST_USE enum status shard_write_rows(struct shard *shard, struct table_update update,
                                      const struct rows *rows, uint32_t *const *numbers,
                                      double weight, struct error *err);
void shard_advance_tables(struct shard *shard, uint64_t step, const struct rows *written);

/* These need the disk lock alone. The first opens and locks the job's directory, if it
 * has one to write in. */
MUST_USE enum status shard_take_directory(struct shard *shard, struct error *err);
void shard_release_directory(struct shard *shard);
