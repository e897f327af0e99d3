/* job_report.h: what a shard tells the people who run its server. Any thread. */
#pragma once

#include "common/shard/ledger_status.h"
#include "common/shard/shard.h"
#include "common/table/eviction.h"
#include "common/table/table.h"

struct table_report {
    char name[TABLE_NAME_BYTES];
    uint64_t rows, bytes;
    struct table_losses losses;
};

struct rank_report {
    size_t rank;
    bool is_member;
    char host[HOST_NAME_BYTES]; /* Empty if it has never joined. */
    uint64_t barrier_wait_ms;
    struct lateness late;
};

/* One job at one moment. It shares no memory with the shard. */
struct job_report {
    char name[JOB_NAME_BYTES], dir[DIR_BYTES];
    bool sync, saves;
    uint64_t step, saved_step, absent, failed_saves;
    uint64_t checkpoint_age_ms; /* With no checkpoint yet, the job's age. */
    struct buffer placement;    /* Encoded; empty if it has none. */
    struct buffer rank_flags;   /* Empty unless it is elastic. */
    size_t members;
    size_t slot, moving;
    size_t table_count, rank_count;
    struct table_report *tables;
    struct rank_report *ranks; /* Those that it starts with, and any that have joined since. */
};

/* False if out of memory. job_report_fini is safe after that too. */
MUST_USE bool shard_report(struct shard *shard, struct job_report *report);
void job_report_fini(struct job_report *report);

/* Tells the job that its server is stopping. Call it until that is not PARTING_WAIT. */
enum parting shard_stop(struct shard *shard, uint64_t *unsaved_steps);
