/* arrow_source.h: an Arrow C stream as the rows of a row scorer. Its columns are found by name, as
 * those of a Parquet file are. One thread at a time. */
#pragma once

#include "trainer/data/arrow/rows.h"
#include "trainer/model/row_scorer.h"

/* Starts as {0}. */
struct arrow_source {
    struct layout *layout;
    struct arrow_rows rows;
};

/* Takes over `stream` if it succeeds. The job and the features must outlive the source. */
MUST_USE enum status arrow_source_open(struct arrow_source *source, const struct job *job,
                                       const struct features *features,
                                       struct ArrowArrayStream *stream, struct error *err);
void arrow_source_close(struct arrow_source *source);

struct row_source arrow_source_rows(struct arrow_source *source);
