/* model_server.h: the life of `trainer serve`: it listens, loads the model, answers until it is
 * told to stop, and finishes the requests in hand. The main thread only. */
#pragma once

#include "trainer/serve/access.h"
#include "trainer/serve/live_model.h"

struct model_server_options {
    struct live_model_options model; /* Less `destroy_scratch`. Its `stop` ends the server. */
    struct access_options access;
    const char *metrics; /* HOST:PORT, or NULL. */
    uint64_t threads, connections_max, body_bytes_max, rows_max, patience_ms;
    bool prints_json;
};

/* STATUS_OK after a stop. If an update then does not end, it exits the process with 0. */
MUST_USE enum status model_server_run(const struct model_server_options *options,
                                      struct error *err);
