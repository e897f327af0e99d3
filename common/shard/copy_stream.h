/* copy_stream.h: a file of rows from whichever server has a copy, an excerpt at a time. One thread,
 * and one open file at a time. */
#pragma once

#include "common/checkpoint/rows_file.h"
#include "common/shard/peer_set.h"

struct copy_stream {
    /* Set by the owner. What they point to must stay. */
    const char *dir;
    struct copy_sources from;
    uint64_t own_identity; /* A copy that has it is on this disk, and is not asked for. */
    /* Sends a request to the server with that number. */
    enum status (*ask)(void *context, size_t server, const struct message *request,
                       const struct message **reply, struct error *err);
    void *context;

    bool has_fetched; /* Some server's copy has been read. */
    bool has_missed;  /* Some file was not where it was looked for, or went while it was read. */

    struct message request;
    size_t next_source, server;
    struct bytes left; /* Of the last reply. */
};

/* An `ask` whose context is a peer_set. */
MUST_USE enum status copy_stream_ask_peers(void *peers, size_t server,
                                           const struct message *request,
                                           const struct message **reply, struct error *err);

/* As rows_file_open_any, with the copy in `own_dir` first. With NULL, there is none. */
MUST_USE enum status copy_stream_open(struct copy_stream *stream, struct rows_file *file,
                                      const struct folder *own_dir, const struct rows_key *key,
                                      struct error *err);
