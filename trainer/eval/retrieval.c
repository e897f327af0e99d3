#include "trainer/eval/retrieval.h"

#include "trainer/data/candidates.h"
#include "trainer/eval/exact_search.h"
#include "trainer/model/named_output.h"
#include "trainer/store/transfer.h"

#include <stdlib.h>

enum {
    ITEM_BATCH_ROWS = 512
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

struct item_tower {
    struct compiled_program *program;
    struct batch *batch;
    struct transfer fetch;
    float *dense;
};

static enum status run_item_tower(struct item_tower *tower, const struct scorer *scorer,
                                  const struct item_list *items, struct search_index *index,
                                  struct error *err)
{
    const struct setup *setup = scorer->setup;
    struct program_options options = {.places = 1, .batch_size = ITEM_BATCH_ROWS, .output = "item"};
    TRY(program_compile(setup->job, setup->model, &options, &tower->program, err));
    TRY(transfer_init(&tower->fetch, scorer->store, err));
    TRY(transfer_fetch(&tower->fetch, NULL, true, READ_SERVING, err));
    TRY(transfer_wait(&tower->fetch, err));
    transfer_read_dense(&tower->fetch, tower->dense);
    for (size_t first = 0; first < items->count; first += ITEM_BATCH_ROWS) {
        if (*scorer->stop) {
            return FAIL(err, STATUS_CANCELLED, "interrupted");
        }
        size_t count = MIN_OF(items->count - first, ITEM_BATCH_ROWS);
        TRY(item_list_fill(items, setup->features, first, count, tower->batch, err));
        TRY(transfer_fetch(&tower->fetch, tower->batch->tables, false, READ_SERVING, err));
        TRY(transfer_wait(&tower->fetch, err));
        struct program_input input = {tower->batch, tower->fetch.values, tower->dense};
        struct program_output output;
        TRY(program_predict(tower->program, 0, &input, &output, err));
        search_index_set(index, first, count, output.vectors);
    }
    return STATUS_OK;
}

static enum status index_candidates(const struct scorer *scorer, const struct dataset *eval,
                                    struct search_index *index, struct error *err)
{
    const struct setup *setup = scorer->setup;
    const struct item_list *items;
    size_t dim;
    TRY(list(setup, eval, scorer->stop, &items, &dim, err));
    TRY(model_check_memory((double)items->count * (double)dim, "the candidates' vectors", err));
    TRY(search_index_init(index, items->set.ids, items->count, dim, err));
    struct item_tower tower = {.batch = batch_create(setup->features, ITEM_BATCH_ROWS),
                               .dense =
                                   memory_aligned(setup->parameters.dense_floats, sizeof(float))};
    enum status status = tower.batch == NULL || tower.dense == NULL
                             ? FAIL_NO_MEMORY(err)
                             : run_item_tower(&tower, scorer, items, index, err);
    transfer_fini(&tower.fetch);
    program_destroy(tower.program);
    batch_destroy(tower.batch);
    free(tower.dense);
    return status;
}

struct searcher {
    struct search_scratch *scratch;
    struct buffer ranks;
};

struct ranking {
    struct search_index index;
    struct searcher *searchers; /* One for each thread. */
    const _Atomic bool *stop;
};

static enum status rank_batch(void *context, size_t thread, struct batch *batch,
                              struct program_output *output, struct error *err)
{
    const struct ranking *ranking = context;
    struct searcher *searcher = &ranking->searchers[thread];
    if (searcher->scratch == NULL) {
        searcher->scratch = search_scratch_create();
    }
    if (searcher->scratch == NULL ||
        !buffer_reserve(&searcher->ranks, batch->rows * sizeof(float))) {
        return FAIL_NO_MEMORY(err);
    }
    const struct batch_items *items = batch_items_of(batch);
    struct search_queries queries = {batch->rows, output->vectors, items->ids,
                                     (void *)items->histories.data, items->history_starts};
    float *ranks = (void *)searcher->ranks.data;
    *output = (struct program_output){.scores = ranks, .columns = 1};
    return search_ranks(&ranking->index, &queries, searcher->scratch, ranking->stop, ranks, err);
}

enum status retrieval_rank(const struct scorer *scorer, const struct dataset *eval, score_sink sink,
                           void *context, struct skew_report *skew, struct error *err)
{
    const struct setup *setup = scorer->setup;
    struct ranking ranking = {.searchers = calloc(scorer->threads, sizeof(struct searcher)),
                              .stop = scorer->stop};
    if (ranking.searchers == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    struct scorer queries = *scorer;
    queries.program = NULL;
    queries.finish = rank_batch;
    queries.finish_context = &ranking;
    struct program_options options = {
        .places = scorer->threads, .batch_size = setup->job->train.batch_size, .output = "query"};
    enum status status = index_candidates(scorer, eval, &ranking.index, err);
    if (status == STATUS_OK) {
        status = program_compile(setup->job, setup->model, &options, &queries.program, err);
    }
    if (status == STATUS_OK) {
        status = scorer_run(&queries, eval, sink, context, skew, err);
    }
    program_destroy(queries.program);
    for (size_t i = 0; i < scorer->threads; i++) {
        free(ranking.searchers[i].scratch);
        buffer_fini(&ranking.searchers[i].ranks);
    }
    free(ranking.searchers);
    search_index_fini(&ranking.index);
    return status;
}
