/* prepare.h: turns a run of one Arrow column straight into dense inputs or ids. They are those that
 * the values' text would give. Any thread. */
#pragma once

#include "trainer/data/arrow/arrow_schema.h"
#include "trainer/job/job.h"

/* Rows of a column that is no list, and where their results go. */
struct arrow_run {
    const struct arrow_column *column; /* NULL if the file lacks it. */
    const struct ArrowArray *batch;
    int64_t first, count;
    uint8_t *out; /* May be unaligned. */
    size_t stride;
};

/* What one field keeps from batch to batch, so that it hashes a dictionary's entries once. Starts
 * as {0}. */
struct arrow_id_cache {
    const struct ArrowArray *dictionary;
    struct buffer ids; /* A uint64_t for each entry, which is 0 until a row has it. */
};

/* Call it with each new batch, while the one before is not yet released. False if out of memory. */
MUST_USE bool arrow_id_cache_follow(struct arrow_id_cache *cache, const struct arrow_column *column,
                                    const struct ArrowArray *batch);

/* Writes a float for each value of KIND_INTEGER or KIND_FLOAT: NAN if it is missing, and infinity
 * if it is too large. A failure is STATUS_CORRUPT: an index that its dictionary lacks. */
MUST_USE enum status arrow_prepare_numbers(const struct arrow_run *run);
/* Writes a uint64_t for each value. It fails in the same way, or with STATUS_INVALID for a value of
 * over `bytes_max`. */
MUST_USE enum status arrow_prepare_ids(const struct arrow_run *run, const struct job *job,
                                       uint64_t seed, size_t bytes_max,
                                       struct arrow_id_cache *cache);
