#include "trainer/eval/retrieval.h"

#include "trainer/data/candidates.h"
#include "trainer/eval/exact_search.h"
#include "trainer/model/named_output.h"
#include "trainer/store/transfer.h"

#include <stdlib.h>

enum {
    /* The vectors of further candidates are computed again for each batch of queries. */
    HELD_VECTOR_BYTES = 128 << 20
};

/* The item's tower, and its id with it. */
static enum status open_item_output(struct named_output *output, const struct setup *setup,
                                    struct error *err)
{
    TRY(named_output_init(output, setup, "item", err));
    output->unread[setup->features->dense_count + recipe_of(setup->features)->item_id] = false;
    return STATUS_OK;
}

enum status retrieval_check(const struct setup *setup, const struct dataset *eval,
                            struct error *err)
{
    struct named_output item;
    TRY(open_item_output(&item, setup, err));
    enum status status = candidates_check(eval, item.unread, err);
    named_output_fini(&item);
    return status;
}

static enum status list(const struct setup *setup, const struct dataset *eval,
                        const _Atomic bool *stop, const struct item_list **items, size_t *dim,
                        struct error *err)
{
    struct named_output item;
    TRY(open_item_output(&item, setup, err));
    *dim = item.columns;
    enum status status = candidates_list(eval, setup->features, item.unread, stop, items, err);
    named_output_fini(&item);
    return status;
}

enum status retrieval_list_candidates(const struct setup *setup, const struct dataset *eval,
                                      const _Atomic bool *stop, struct error *err)
{
    const struct item_list *items;
    return list(setup, eval, stop, &items, &(size_t){0}, err);
}

struct ranking {
    const struct scorer *scorer;
    const struct item_list *items;
    struct compiled_program *item_tower;
    float *dense;
    struct search_index index;
    struct ranker *rankers; /* One for each thread. */
};

struct ranker {
    const struct ranking *ranking;
    size_t place;
    struct batch *items;
    struct transfer fetch;
    struct searcher searcher;
    struct buffer ranks;
};

static enum status compute_items(void *context, size_t first, size_t count, const float **vectors,
                                 struct error *err)
{
    struct ranker *ranker = context;
    const struct ranking *ranking = ranker->ranking;
    TRY(item_list_fill(ranking->items, ranking->scorer->setup->features, first, count,
                       ranker->items, err));
    TRY(transfer_fetch(&ranker->fetch, ranker->items->tables, false, READ_SERVING, err));
    TRY(transfer_wait(&ranker->fetch, err));
    struct program_input input = {ranker->items, ranker->fetch.values, ranking->dense};
    struct program_output output;
    TRY(program_predict(ranking->item_tower, ranker->place, &input, &output, err));
    *vectors = output.vectors;
    return STATUS_OK;
}

/* Only the first thread runs the item's tower, if the index holds all of its vectors. */
static enum status open_item_tower(struct ranking *ranking, struct error *err)
{
    const struct setup *setup = ranking->scorer->setup;
    size_t places = ranking->index.held < ranking->index.count ? ranking->scorer->threads : 1;
    struct program_options options = {
        .places = places, .batch_size = SEARCH_BLOCK_ITEMS, .output = "item"};
    TRY(program_compile(setup->job, setup->model, &options, &ranking->item_tower, err));
    for (size_t i = 0; i < places; i++) {
        struct ranker *ranker = &ranking->rankers[i];
        *ranker = (struct ranker){.ranking = ranking,
                                  .place = i,
                                  .items = batch_create(setup->features, SEARCH_BLOCK_ITEMS),
                                  .searcher = {.compute = compute_items, .context = ranker}};
        if (ranker->items == NULL) {
            return FAIL_NO_MEMORY(err);
        }
        TRY(transfer_init(&ranker->fetch, ranking->scorer->store, err));
    }
    struct transfer *fetch = &ranking->rankers->fetch;
    TRY(transfer_fetch(fetch, NULL, true, READ_SERVING, err));
    TRY(transfer_wait(fetch, err));
    transfer_read_dense(fetch, ranking->dense);
    return STATUS_OK;
}

static enum status index_candidates(struct ranking *ranking, const struct dataset *eval,
                                    struct error *err)
{
    const struct scorer *scorer = ranking->scorer;
    struct search_index *index = &ranking->index;
    size_t dim;
    TRY(list(scorer->setup, eval, scorer->stop, &ranking->items, &dim, err));
    TRY(search_index_init(index, ranking->items->set.ids, ranking->items->count, dim,
                          HELD_VECTOR_BYTES, err));
    TRY(open_item_tower(ranking, err));
    for (size_t first = 0; first < index->held; first += SEARCH_BLOCK_ITEMS) {
        if (*scorer->stop) {
            return FAIL(err, STATUS_CANCELLED, "interrupted");
        }
        size_t count = MIN_OF(index->held - first, SEARCH_BLOCK_ITEMS);
        const float *vectors;
        TRY(compute_items(ranking->rankers, first, count, &vectors, err));
        search_index_set(index, first, count, vectors);
    }
    return STATUS_OK;
}

static enum status rank_batch(void *context, size_t thread, struct batch *batch,
                              struct program_output *output, struct error *err)
{
    const struct ranking *ranking = context;
    struct ranker *ranker = &ranking->rankers[thread];
    if (!buffer_reserve(&ranker->ranks, batch->rows * sizeof(float))) {
        return FAIL_NO_MEMORY(err);
    }
    const struct batch_items *items = batch_items_of(batch);
    struct search_queries queries = {batch->rows, output->vectors, items->ids,
                                     (void *)items->histories.data, items->history_starts};
    float *ranks = (void *)ranker->ranks.data;
    *output = (struct program_output){.scores = ranks, .columns = 1};
    return search_ranks(&ranking->index, &queries, &ranker->searcher, ranking->scorer->stop, ranks,
                        err);
}

static void ranking_fini(struct ranking *ranking)
{
    for (size_t i = 0; ranking->rankers != NULL && i < ranking->scorer->threads; i++) {
        struct ranker *ranker = &ranking->rankers[i];
        transfer_fini(&ranker->fetch);
        batch_destroy(ranker->items);
        searcher_fini(&ranker->searcher);
        buffer_fini(&ranker->ranks);
    }
    free(ranking->rankers);
    program_destroy(ranking->item_tower);
    free(ranking->dense);
    search_index_fini(&ranking->index);
}

enum status retrieval_rank(const struct scorer *scorer, const struct dataset *eval, score_sink sink,
                           void *context, struct skew_report *skew, struct error *err)
{
    const struct setup *setup = scorer->setup;
    struct ranking ranking = {.scorer = scorer,
                              .dense =
                                  memory_aligned(setup->parameters.dense_floats, sizeof(float)),
                              .rankers = memory_aligned(scorer->threads, sizeof(struct ranker))};
    struct scorer queries = *scorer;
    queries.program = NULL;
    queries.finish = rank_batch;
    queries.finish_context = &ranking;
    struct program_options options = {
        .places = scorer->threads, .batch_size = setup->job->train.batch_size, .output = "query"};
    enum status status = ranking.dense == NULL || ranking.rankers == NULL
                             ? FAIL_NO_MEMORY(err)
                             : index_candidates(&ranking, eval, err);
    if (status == STATUS_OK) {
        status = program_compile(setup->job, setup->model, &options, &queries.program, err);
    }
    if (status == STATUS_OK) {
        status = scorer_run(&queries, eval, sink, context, skew, err);
    }
    program_destroy(queries.program);
    ranking_fini(&ranking);
    return status;
}
