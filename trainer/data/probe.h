/* probe.h: looks at the start of a file, to find its layout or to sample its rows. One thread. */
#pragma once

#include "trainer/data/input/record_reader.h"
#include "trainer/data/parse/column_layout.h"

/* Starts as {0}. */
struct probe {
    struct layout *layout; /* Freed with the probe, unless the caller takes it. */
    struct records records;
    struct buffer row; /* A padded copy of the current record. */
    uint64_t line;
    struct cells cells; /* The caller's to use. */
};

/* Finds the layout. A file that does not fit the job is STATUS_INVALID, with the likely reason. */
MUST_USE enum status probe_open(struct probe *probe, const struct layout_request *request,
                                const char *path, uint64_t size, struct error *err);
void probe_fini(struct probe *probe);

/* Goes back to the header, or to the first row if there is none. */
MUST_USE enum status probe_rewind(struct probe *probe, struct error *err);
/* Reads the next record into `row`. STATUS_END after the last. */
MUST_USE enum status probe_next(struct probe *probe, struct error *err);

/* Positions newly opened records as probe_rewind does. */
MUST_USE enum status probe_seek(struct records *records, const struct layout *layout,
                                struct error *err);
/* Whether the record is a comment, the header once more, or the bare delimiters that a spreadsheet
 * saves an empty row as. Where no label is needed, those are a real row. */
bool probe_is_filler(const struct job *job, const struct layout *layout, bool with_labels,
                     const struct record *record);
