/* rows.h: turns an Arrow C stream into packed rows. It knows neither files nor Arrow's library. One
 * thread at a time. */
#pragma once

#include "trainer/data/arrow/prepare.h"
#include "trainer/data/parse/column_layout.h"

/* Starts as {0}. */
struct arrow_rows {
    const struct job *job;
    const struct layout *layout;
    struct ArrowArrayStream stream;
    struct ArrowArray batch;
    int64_t next; /* The row of `batch`. */

    struct arena arena;
    struct buffer listed; /* Of struct arrow_column. */
    /* For each of the layout's named columns; NULL for one that is absent. */
    const struct arrow_column **columns;

    struct arrow_id_cache *caches; /* [layout->prepared_ids] */
    struct buffer prepared;        /* For the rows from `prepared_first` to `prepared_end`. */
    int64_t prepared_first, prepared_end;
    struct buffer row, starts;
};

/* As names_place, for the columns of `schema`. */
MUST_USE enum status arrow_rows_place(const struct layout_request *request,
                                      const struct ArrowSchema *schema, struct layout *layout,
                                      struct error *err);
/* Has a layout that is placed prepare what it can. */
MUST_USE enum status arrow_rows_plan(const struct layout_request *request, struct layout *layout,
                                     struct error *err);

/* Finds the layout's columns in `schema`, and sets `columns`. One that is gone, or is of another
 * kind than the layout says, is STATUS_INVALID. The job and the layout must stay the same until
 * arrow_rows_fini. */
MUST_USE enum status arrow_rows_bind(struct arrow_rows *rows, const struct job *job,
                                     const struct layout *layout, const struct ArrowSchema *schema,
                                     struct error *err);
/* Takes over `stream`, whatever the result, and goes on with its rows. */
MUST_USE enum status arrow_rows_start(struct arrow_rows *rows, const struct job *job,
                                      const struct layout *layout, struct ArrowArrayStream *stream,
                                      struct error *err);
/* The row is valid until the next call. STATUS_END after the last, STATUS_CORRUPT if the stream
 * fails, and STATUS_INVALID for a row of over `bytes_max`. No message says which row it is. */
MUST_USE enum status arrow_rows_next(struct arrow_rows *rows, size_t bytes_max, struct bytes *out,
                                     struct error *err);
void arrow_rows_fini(struct arrow_rows *rows);
