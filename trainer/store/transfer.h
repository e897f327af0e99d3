/* transfer.h: one worker's rows on their way from or to the store, in the model's own shapes. It
 * allocates nothing once it is warm. One thread at a time. */
#pragma once

#include "common/table/table.h"
#include "trainer/job/batch.h"
#include "trainer/store/store.h"

struct transfer {
    const struct parameters *parameters;
    const struct dense_layout *dense; /* The blocks that it moves: at first the parameters' own. */
    uint64_t step;                    /* A fetch waits on the servers until they have reached it. */
    bool is_bf16;
    struct call *call;
    struct rows *rows;    /* For each table of the schema. */
    const float **values; /* The same rows' values, as a program takes them. */
    struct buffer storage;
};

/* Its waits end when the link is interrupted. transfer_fini is safe on a zeroed transfer. */
MUST_USE enum status transfer_init(struct transfer *transfer, const struct store *store,
                                   struct error *err);
void transfer_fini(struct transfer *transfer);

/* Makes room for the rows of `tables` (NULL: none), and for the dense blocks if `with_dense`. */
MUST_USE enum status transfer_prepare(struct transfer *transfer, const struct batch_table *tables,
                                      bool with_dense, enum table_read kind, struct error *err);
/* Prepares, and asks for the rows. The ids must stay in place until the wait. */
MUST_USE enum status transfer_fetch(struct transfer *transfer, const struct batch_table *tables,
                                    bool with_dense, enum table_read kind, struct error *err);
/* Copies fetched blocks of weights into the model's flat array. */
void transfer_read_dense(const struct transfer *transfer, float *dense);

/* Points `rows` at these values, which are not copied, but for `dense`. Either may be NULL. */
MUST_USE enum status transfer_point_at(struct transfer *transfer, const struct batch_table *tables,
                                       const float *const *values, const float *dense,
                                       struct error *err);
/* Sends `rows`, with the kind, worker, sequence, steps and weight of `send`. */
void transfer_send(struct transfer *transfer, const struct send_request *send);

/* For the last fetch or send; succeeds at once if there is none. */
MUST_USE enum status transfer_wait(struct transfer *transfer, struct error *err);
/* Sends a barrier or a COMPLETE, and waits for it. */
MUST_USE enum status transfer_signal(struct transfer *transfer, uint64_t type, uint64_t step,
                                     struct error *err);
