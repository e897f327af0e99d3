/* text_rows.h: lines of text in memory, as a source of rows for a row scorer. One thread at a time.
 */
#pragma once

#include "trainer/model/row_scorer.h"

/* Starts as {0}. It keeps its layout for as long as the header stays the same. */
struct text_rows {
    const bool *unread; /* As in job_data. The owner may set it before the first use. */
    struct layout *layout;
    struct buffer header; /* What `layout` was made from, with its NUL; empty if not a header. */
    struct buffer text;
    struct cells cells;
    const char *const *lines;
    size_t count, taken;
};

/* The arguments are as for sherd_model_score, and must outlive `source`. `setup` must be the same
 * in every call. */
MUST_USE enum status text_rows_start(struct text_rows *rows, const struct setup *setup,
                                     const char *header, const char *const *lines, size_t count,
                                     struct row_source *source, struct error *err);
void text_rows_fini(struct text_rows *rows);
