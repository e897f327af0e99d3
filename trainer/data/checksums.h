/* checksums.h: tells whether a dataset's files are still those that a checkpoint was trained on.
 *
 * Feeds take a checksum of each file as far as they read or count it, and note the file's time.
 * Only a file with another time is read again, and only that far. An edit further on needs no
 * notice, since nothing was learnt from those rows. Each block has its own checksum, whose `file`
 * is its number in the dataset; of a typed file it covers the columns in use. Any thread, unless it
 * says otherwise. */
#pragma once

#include "common/wire/data_checksum.h"
#include "trainer/data/dataset.h"

/* Has the dataset's feeds take checksums. The other functions need that. Before any feed. */
MUST_USE enum status checksums_start(struct dataset *dataset, struct error *err);
bool checksums_are_taken(const struct dataset *dataset);

struct data_checksum checksums_get(const struct dataset *dataset, size_t block);
/* True if it covers more than the one before. */
bool checksums_put(const struct dataset *dataset, const struct data_checksum *checksum);
/* Appends those of all files that have been read. */
void checksums_list(const struct dataset *dataset, struct buffer *out);
/* Takes those of another trainer's that cover more than this one's. */
void checksums_merge(const struct dataset *dataset, struct bytes list);

/* Appends the dataset's record for a checkpoint. */
void checksums_encode(const struct dataset *dataset, struct buffer *out);
/* Compares the files with the record at the start of `stored`, if there is one, and moves past it.
 * If they are the same, the dataset takes up its checksums. If not, dataset_identity differs from
 * what it was then, and `*changed` may name the first file that differs; it is NULL otherwise.
 * While no feed runs. */
MUST_USE enum status checksums_compare(struct dataset *dataset, struct bytes *stored,
                                       const char **changed, struct error *err);
