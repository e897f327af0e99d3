/* arrow_source.h: an Arrow C stream as the rows of a row scorer. Its columns are found by name, as
 * those of a Parquet file are. One thread at a time. */
#pragma once

#include "trainer/data/arrow/rows.h"
#include "trainer/model/row_scorer.h"

/* Starts as {0}. */
struct arrow_source {
    struct named_output output;
    struct job job; /* The setup's, less the inputs that the output does not read. */
    struct layout *layout;
    struct arrow_rows rows;
    size_t rows_given;
};

/* Takes over `stream` if it succeeds. With a `layer`, the stream needs only the columns of that
 * named output. `setup` must outlive the source, which must stay in place. */
MUST_USE enum status arrow_source_open(struct arrow_source *source, const struct setup *setup,
                                       const char *layer, struct ArrowArrayStream *stream,
                                       struct error *err);
void arrow_source_close(struct arrow_source *source);

struct row_source arrow_source_rows(struct arrow_source *source);
