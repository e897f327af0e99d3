/* probe.h: looks at the start of a file, to find its layout or to sample its rows. One thread. */
#pragma once

#include "trainer/data/format/file_format.h"

/* Starts as {0}. */
struct probe {
    struct layout *layout; /* Destroyed with the probe, unless the caller takes it. */
    struct row_file file;
    size_t blocks_begun;
    struct buffer row; /* A padded copy of the current record. */
    uint64_t line;
    struct cells cells; /* The caller's to use. */
};

/* Finds the layout. A file that does not fit the job is STATUS_INVALID, with the likely reason.
 * `path` must outlive the probe. */
MUST_USE enum status probe_open(struct probe *probe, const struct layout_request *request,
                                const char *path, uint64_t size, struct error *err);
void probe_fini(struct probe *probe);

/* Reads the next row into `row`, starting with the file's first. STATUS_END after the last. */
MUST_USE enum status probe_next(struct probe *probe, struct error *err);
