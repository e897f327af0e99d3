/* file_format.h: one interface to the rows of a file, whatever its format. One thread at a time for
 * each open file.
 *
 * A file is a run of blocks, each of which can be read without the others. Parquet's are its row
 * groups; a text file is one block, which a row index may cut further. A block is a run of records.
 * A record is opaque and stands alone: it may be copied and shuffled, and builder_add reads it with
 * the file's layout. */
#pragma once

#include "trainer/data/input/record_reader.h"
#include "trainer/data/parse/column_layout.h"

/* Starts as {0}, and keeps its buffers from one file to the next. */
struct row_file {
    const struct file_format *format; /* NULL while none is open. */
    const struct layout *layout;
    struct source_name name;
    struct records records; /* Open unless the format is typed. */
    void *state;            /* A typed format's. */
};

struct file_format {
    /* Whether a file is in this format. `head` is its first bytes, as they are stored for a typed
     * format, and as text for any other. */
    bool (*claims)(const struct source_name *name, struct bytes head);
    /* Fills the layout, and sets `has_rows`. It leaves the file at no known row. */
    enum status (*examine)(struct row_file *file, const struct layout_request *request,
                           struct layout *layout, struct error *err);
    /* Goes to a block's first row. */
    enum status (*seek)(struct row_file *file, size_t block, struct error *err);
    /* STATUS_END after the block's last. A typed format's `line` counts the file's rows. */
    enum status (*next)(struct row_file *file, struct record *record, struct error *err);
    bool omits_nulls; /* A column may be missing from a whole file of sound rows. */

    /* Only a typed format has these. It reads a local file at any offset, and not as lines. */
    enum status (*open)(struct row_file *file, struct error *err);
    void (*close)(struct row_file *file);
    double (*position)(const struct row_file *file);
    /* Takes the checksum of what the job reads of a block, unless `checksum` has the file's time.
     */
    enum status (*checksum)(struct row_file *file, size_t block, struct data_checksum *checksum,
                            struct error *err);
};

static inline bool file_format_is_typed(const struct file_format *format)
{
    return format->open != NULL;
}

/* Finds the format, fills the layout, and leaves the file open. One that does not fit the job is
 * STATUS_INVALID, with the likely reason. Call row_file_close whatever the result, as after
 * row_file_open. */
MUST_USE enum status row_file_examine(struct row_file *file, const struct source_name *name,
                                      const struct layout_request *request, struct layout *layout,
                                      struct error *err);
/* Opens a file whose layout is known. The name's `checksum` is that of the block being read, or
 * NULL. Seek before reading. */
MUST_USE enum status row_file_open(struct row_file *file, const struct source_name *name,
                                   const struct layout *layout, struct error *err);
/* Opens a text file that is no stream, for records_seek_part in place of row_file_seek. */
MUST_USE enum status row_file_open_parts(struct row_file *file, const struct source_name *name,
                                         const struct layout *layout, struct error *err);
/* Whether an open file can only be read from its start. */
bool row_file_is_stream(const struct row_file *file);
void row_file_close(struct row_file *file);
void row_file_fini(struct row_file *file);

/* A block that does not fit the name's checksum is STATUS_INVALID. */
MUST_USE enum status row_file_seek(struct row_file *file, size_t block, struct error *err);
/* The record is valid until the next call, and is not padded. */
static inline MUST_USE enum status row_file_next(struct row_file *file, struct record *record,
                                                 struct error *err)
{
    return file->format->next(file, record, err);
}
/* About how many of the file's own bytes lie behind the records given out. */
double row_file_position(const struct row_file *file);

/* As source_verify, for a block. `file` may be left open, for a next block. */
MUST_USE enum status row_file_verify(struct row_file *file, const struct source_name *name,
                                     const struct layout *layout, size_t block, bool *is_same,
                                     struct error *err);
/* Puts the file, and the record's line or row, before the message. */
void row_file_blame(const char *path, const struct layout *layout, uint64_t line,
                    struct error *err);
