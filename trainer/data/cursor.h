/* cursor.h: reads pieces of a dataset's files, one at a time, and takes their checksums. One thread
 * at a time. */
#pragma once

#include "trainer/data/format/file_format.h"
#include "trainer/data/share.h"
#include "trainer/data/window.h"

/* Starts as zeros but for its first three members. */
struct cursor {
    const struct share *share;
    const atomic_bool *stop;
    struct buffer *new_checksums; /* Gets those that have grown. */

    bool is_in_piece;
    struct piece piece; /* Its counts go down as it is read. */
    struct row_file file;
    uint64_t row; /* How many of the file's lie before the next. */
    struct data_checksum checksum;
};

void cursor_fini(struct cursor *cursor);

/* It is in no piece afterwards if the file is a watched one that is not to be read. */
MUST_USE enum status cursor_enter(struct cursor *cursor, const struct piece *piece,
                                  struct error *err);
/* Adds `count` rows to the window, or fewer if the piece ends. */
MUST_USE enum status cursor_read(struct cursor *cursor, size_t count, struct window *window,
                                 struct error *err);
/* Gives the dataset the checksum of what has been read so far. */
void cursor_note_checksum(struct cursor *cursor);
/* A file stays open for its next block until this. */
void cursor_close(struct cursor *cursor);
