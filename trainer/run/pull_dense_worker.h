/* pull_dense_worker.h: keeps a trainer's copy of the dense parameters fresh in async mode on
 * servers. One pull in the background serves all workers, each time that they have sent one
 * gradient apiece. The pulls begin when a copy is first asked for. */
#pragma once

#include "trainer/store/store.h"

/* A worker waits rather than use a copy that lacks more than this many sends for each worker. */
enum {
    DENSE_STALENESS_MAX = 1
};

struct pull_dense_worker;

/* If `out` is set, it must be destroyed, even after a failure. */
MUST_USE enum status pull_dense_create(const struct store *store, size_t workers,
                                       struct pull_dense_worker **out, struct error *err);
/* No worker may be using it. It interrupts the link for a moment. */
void pull_dense_destroy(struct pull_dense_worker *puller);

/* The newest copy, which stays as it is until this worker asks again. */
MUST_USE enum status pull_dense_get(struct pull_dense_worker *puller, size_t worker,
                                    const float **dense, struct error *err);
/* A worker has issued a send. */
void pull_dense_count_send(struct pull_dense_worker *puller);
