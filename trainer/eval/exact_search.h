/* exact_search.h: where a row's own item ranks among all candidates, by the inner product with the
 * row's query. The scores are computed a tile at a time, and only the best few are kept. */
#pragma once

#include "common/base/memory.h"

enum {
    SEARCH_DEPTH = 50, /* Ranks past this one are not told apart. */
    SEARCH_BLOCK_ITEMS = 512
};

/* Read-only once filled; any thread. It holds the vectors of only the first `held` items. */
struct search_index {
    const uint64_t *ids; /* [count]; the caller's. */
    size_t count, held, dim;
    float *blocks; /* [blocks][dim][SEARCH_BLOCK_ITEMS] */
};

/* Takes at most `bytes_max`. search_index_fini is safe after a failure, and on {0}. */
MUST_USE enum status search_index_init(struct search_index *index, const uint64_t *ids,
                                       size_t count, size_t dim, size_t bytes_max,
                                       struct error *err);
void search_index_fini(struct search_index *index);
/* Sets the vectors[count][dim] of the held items from `first` on. */
void search_index_set(struct search_index *index, size_t first, size_t count, const float *vectors);

struct search_queries {
    size_t rows;
    const float *vectors;  /* [rows][dim] */
    const uint64_t *items; /* [rows] */
    /* Row r leaves out histories[history_starts[r]] up to that of r + 1, but never its own item.
     * The search sorts each row's part. */
    uint64_t *histories;
    const size_t *history_starts;
};

/* One thread's memory. Starts as {0}, but for the first two. */
struct searcher {
    /* Computes the vectors[count][dim] of items that the index does not hold, a block at most. */
    enum status (*compute)(void *context, size_t first, size_t count, const float **vectors,
                           struct error *err);
    void *context;
    struct search_scratch *scratch;
    float *block;
    struct buffer rows;
};

void searcher_fini(struct searcher *searcher);

/* Writes ranks[rows], from 1, or INFINITY past SEARCH_DEPTH. A candidate that ties with the row's
 * item, or whose score is NaN, ranks before it. STATUS_CANCELLED once `*stop` is set. */
MUST_USE enum status search_ranks(const struct search_index *index,
                                  const struct search_queries *queries, struct searcher *searcher,
                                  const _Atomic bool *stop, float *ranks, struct error *err);
