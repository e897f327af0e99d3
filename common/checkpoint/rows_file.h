/* rows_file.h: one server's share of one table, or an increment to it, as a file: a header, then
 * blocks of whole rows. Each block's checksum is seeded by the one before, and the manifest holds
 * the last. One thread for each reader or writer. */
#pragma once

#include "common/checkpoint/folder.h"
#include "common/checkpoint/layout.h"
#include "common/checkpoint/manifest.h"
#include "common/table/deletion_threshold.h"

/* The copies of a file that lie elsewhere. */
struct rows_source {
    /* Turns to the next copy, at `offset`. It gives the copy's size, and its server's address or
     * NULL. STATUS_END if there is no other. */
    enum status (*next)(void *context, uint64_t offset, uint64_t *size, const char **server,
                        struct error *err);
    /* Gives fewer than `size` only at the copy's end. */
    enum status (*read)(void *context, void *data, size_t size, size_t *got, struct error *err);
    void *context;
    const char *dir; /* For messages. */
};

/* One of the files that a manifest names: number `index` in the chain of a share. */
struct rows_key {
    const struct manifest *manifest;
    size_t table, shard, index;
};

struct rows_file {
    struct rows_source source; /* Read while `fd` is closed. */
    struct rows_key key;       /* When reading. */
    struct folder folder;
    struct file_name name;
    int fd;
    size_t row_bytes;
    bool is_increment;
    struct file_entry so_far;
    struct file_entry expected; /* When reading. */
    uint64_t flushed_bytes;     /* When writing. */
};

/* After any of the ways to open, call rows_file_close, whatever the result. */

/* An increment has thresholds[PARTITION_COUNT], which delete rows of its bases; a full file, NULL.
 */
MUST_USE enum status rows_file_create(struct rows_file *file, const struct folder *step,
                                      const struct table_spec *spec, uint64_t save_id, size_t shard,
                                      const struct deletion_threshold *thresholds,
                                      struct error *err);
MUST_USE enum status rows_file_append(struct rows_file *file, struct bytes rows, struct error *err);
/* Makes the file and its name durable. Its entry for the manifest is then `so_far`. */
MUST_USE enum status rows_file_finish(struct rows_file *file, struct error *err);

/* A file that is missing or damaged in any way is STATUS_CORRUPT. `dir` holds the steps. */
MUST_USE enum status rows_file_open(struct rows_file *file, const struct folder *dir,
                                    const struct rows_key *key, struct error *err);
/* The same, but a copy that is missing, or turns out damaged or out of reach, gives way to the
 * next of `source`, at the same block. `dir` may be closed. */
MUST_USE enum status rows_file_open_any(struct rows_file *file, const struct folder *dir,
                                        struct rows_source source, const struct rows_key *key,
                                        struct error *err);
/* An increment's first read: replaces the contents of `thresholds` with them. */
MUST_USE enum status rows_file_read_thresholds(struct rows_file *file, struct buffer *thresholds,
                                               struct error *err);
/* Replaces the contents of `rows` with the next block, checked. STATUS_END after the last. */
MUST_USE enum status rows_file_read(struct rows_file *file, struct buffer *rows, struct error *err);

/* Writes the same bytes, checked and synced, to a new file `name` of `folder`. Call it in place of
 * any read. */
MUST_USE enum status rows_file_copy(struct rows_file *file, const struct folder *folder,
                                    struct file_name name, struct error *err);

void rows_file_close(struct rows_file *file);

struct rows_place {
    uint64_t step, save_id;
    const char *table;
    size_t shard;
};

/* Replaces the contents of `bytes` with up to `size_max` of a file from `offset` on, unchecked, and
 * gives the file's size. STATUS_END if it is not there. */
MUST_USE enum status rows_file_excerpt(const struct folder *dir, const struct rows_place *place,
                                       uint64_t offset, size_t size_max, struct buffer *bytes,
                                       uint64_t *size, struct error *err);
