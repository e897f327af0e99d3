/* sherd_private.h: the inside of libsherd's client, shared by this folder's sources. */
#pragma once

#include "common/base/thread.h"
#include "common/client/session.h"
#include "common/client/sherd.h"
#include "common/table/dense.h"
#include "common/table/tree_sum.h"

#include <sys/queue.h>

struct sherd_handle {
    sherd_client *client;
    struct call *call;
    uint64_t type;
    uint64_t started_ms, timeout_ms;
    enum status refusal; /* With `cause`, if the call could not even start. */
    struct error cause;
    struct buffer blocks;  /* Of dense variables. */
    struct tree_sum *sums; /* [tables], once it has needed distinct ids. */
    size_t dense_var;      /* For a get, with `dense_values`. */
    float *dense_values;
    struct buffer repeats; /* For a fetch from servers: a struct repeated_rows for some tables. */
    struct buffer numbers, distinct_values; /* What those point into. */
    uint64_t save_ticket;
    bool is_open; /* Under the client's lock. */
    TAILQ_ENTRY(sherd_handle) queue;
};

TAILQ_HEAD(handle_queue, sherd_handle);

struct sherd_client {
    struct table_spec tables[2 * TABLES_MAX]; /* Each may have a table of counts. */
    struct dense_layout layouts[TABLES_MAX];  /* Empty for a lookup table. */
    struct schema schema;
    struct buffer settings;
    struct link *link;
    bool is_embedded;
    struct session session;
    pthread_mutex_t session_lock; /* For `session` and `loaded`, once the client is open. */

    struct sherd_checkpoint loaded; /* Unless its id is 0: it lies in the job's own directory. */
    /* If it is not empty: why training would replace a checkpoint. Fixed once the client is open.
     */
    struct error clash;

    struct monitor monitor;
    struct handle_queue open, spare;
    bool lost_a_call; /* For lack of memory, since the last sherd_wait. */
    uint64_t step;

    struct thread saver;
    uint64_t saves_wanted, saves_done;
    enum status save_status;
    struct error save_cause;
    _Atomic bool closing;
};
