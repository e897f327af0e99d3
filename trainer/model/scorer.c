#include "trainer/model/scorer.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "trainer/parallel/thread_group.h"
#include "trainer/store/transfer.h"

#include <stdlib.h>

enum {
    STOP_POLL_MS = 50
};

struct lane {
    struct batch *batch;
    struct transfer fetch;
    struct program_output output;
    struct unseen unseen;
};

struct scoring {
    const struct scorer *scorer;
    struct batch_source source;
    score_sink sink;
    void *context;
    struct skew skew;
    float *dense;
    struct lane *lanes;
    struct thread_group group;
};

static enum status deliver(void *context, struct error *err)
{
    const struct scoring *scoring = context;
    for (size_t i = 0; i < scoring->scorer->threads; i++) {
        const struct lane *lane = &scoring->lanes[i];
        if (lane->batch->rows > 0) {
            TRY(scoring->sink(scoring->context, lane->batch, &lane->output, err));
        }
    }
    return STATUS_OK;
}

static void take_table_marks(const struct transfer *fetch, size_t table, uint8_t *states)
{
    size_t width = table_read_width(&fetch->parameters->schema.tables[table], READ_MARKED);
    unseen_take_marks(&fetch->rows[table], width, states);
}

static enum status fetch_rows(struct lane *lane, struct error *err)
{
    TRY(transfer_fetch(&lane->fetch, lane->batch->tables, false, READ_MARKED, err));
    TRY(transfer_wait(&lane->fetch, err));
    TRY(unseen_start(&lane->unseen, lane->batch, err));
    for (size_t table = 0; table < lane->unseen.features->table_count; table++) {
        take_table_marks(&lane->fetch, table, unseen_states(&lane->unseen, table));
    }
    unseen_add(&lane->unseen, lane->batch);
    return STATUS_OK;
}

static enum status score_batch(const struct scoring *scoring, size_t index, struct error *err)
{
    const struct scorer *scorer = scoring->scorer;
    struct lane *lane = &scoring->lanes[index];
    TRY(fetch_rows(lane, err));
    struct program_input input = {lane->batch, lane->fetch.values, scoring->dense};
    TRY(program_predict(scorer->program, index, &input, &lane->output, err));
    if (scorer->finish == NULL) {
        return STATUS_OK;
    }
    return scorer->finish(scorer->finish_context, index, lane->batch, &lane->output, err);
}

static enum status work(void *context, size_t index, struct error *err)
{
    struct scoring *scoring = context;
    struct lane *lane = &scoring->lanes[index];
    struct batch_source source = scoring->source;
    enum status status;
    while ((status = source.next(source.context, index, lane->batch, err)) == STATUS_OK) {
        if (lane->batch->rows > 0) {
            TRY(score_batch(scoring, index, err));
        }
        TRY(thread_group_barrier(&scoring->group, deliver, err));
    }
    return status == STATUS_END ? STATUS_OK : status;
}

static enum status prepare(struct scoring *scoring, struct error *err)
{
    const struct scorer *scorer = scoring->scorer;
    const struct setup *setup = scorer->setup;
    size_t batch_size = setup->job->train.batch_size;
    scoring->group = (struct thread_group){
        .size = scorer->threads, .work = work, .context = scoring, .link = scorer->store->link};
    scoring->dense = memory_aligned(setup->parameters.dense_floats, sizeof(float));
    scoring->lanes = calloc(scorer->threads, sizeof *scoring->lanes);
    if (scoring->dense == NULL || scoring->lanes == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = 0; i < scorer->threads; i++) {
        TRY(transfer_init(&scoring->lanes[i].fetch, scorer->store, err));
        TRY(unseen_init(&scoring->lanes[i].unseen, setup->features, err));
        if ((scoring->lanes[i].batch = batch_create(setup->features, batch_size)) == NULL) {
            return FAIL_NO_MEMORY(err);
        }
    }
    struct transfer *fetch = &scoring->lanes[0].fetch;
    TRY(transfer_fetch(fetch, NULL, true, READ_SERVING, err));
    TRY(transfer_wait(fetch, err));
    transfer_read_dense(fetch, scoring->dense);
    return STATUS_OK;
}

static void release(struct scoring *scoring)
{
    for (size_t i = 0; scoring->lanes != NULL && i < scoring->scorer->threads; i++) {
        transfer_fini(&scoring->lanes[i].fetch);
        batch_destroy(scoring->lanes[i].batch);
        unseen_fini(&scoring->lanes[i].unseen);
    }
    skew_fini(&scoring->skew);
    free(scoring->lanes);
    free(scoring->dense);
}

static enum status run_group(struct scoring *scoring, struct error *err)
{
    enum status status = thread_group_start(&scoring->group, err);
    while (status == STATUS_OK && !thread_group_wait(&scoring->group, STOP_POLL_MS)) {
        status = *scoring->scorer->stop ? FAIL(err, STATUS_CANCELLED, "interrupted") : STATUS_OK;
    }
    status = status == STATUS_OK ? thread_group_failure(&scoring->group, err) : status;
    thread_group_end(&scoring->group);
    return status;
}

static enum status next_from_feed(void *feed, size_t thread, struct batch *batch, struct error *err)
{
    return feed_next(feed, thread, batch, err);
}

static enum status run_feed(struct scoring *scoring, const struct dataset *dataset,
                            struct error *err)
{
    const struct setup *setup = scoring->scorer->setup;
    TRY(skew_init(&scoring->skew, setup->job, setup->features, dataset, err));
    struct feed_options options = {.workers = scoring->scorer->threads,
                                   .batch_size = setup->job->train.batch_size,
                                   .epochs = 1};
    struct feed *feed;
    TRY(feed_create(dataset, setup->features, &options, &feed, err));
    scoring->group.feed = feed;
    scoring->source = (struct batch_source){feed, next_from_feed};
    enum status status = run_group(scoring, err);
    if (status == STATUS_OK && feed_skipped_rows(feed) > 0) {
        log_warning("skipped %" PRIu64 " bad rows while scoring", feed_skipped_rows(feed));
    }
    feed_destroy(feed);
    return status;
}

static enum status look_up(const void *context, size_t field, const uint64_t *ids, size_t count,
                           uint8_t *states, struct error *err)
{
    const struct scoring *scoring = context;
    struct transfer *fetch = &scoring->lanes[0].fetch;
    size_t table = scoring->scorer->setup->features->fields[field].table;
    struct batch_table tables[TABLES_MAX] = {0};
    tables[table] = (struct batch_table){ids, count};
    TRY(transfer_fetch(fetch, tables, false, READ_MARKED, err));
    TRY(transfer_wait(fetch, err));
    take_table_marks(fetch, table, states);
    return STATUS_OK;
}

static enum status explain(struct scoring *scoring, struct skew_report *report, struct error *err)
{
    for (size_t i = 0; i < scoring->scorer->threads; i++) {
        unseen_merge(&scoring->skew.unseen, &scoring->lanes[i].unseen);
    }
    return skew_explain(&scoring->skew, look_up, scoring, report, err);
}

enum status scorer_run(const struct scorer *scorer, const struct dataset *dataset, score_sink sink,
                       void *context, struct skew_report *skew, struct error *err)
{
    struct scoring scoring = {.scorer = scorer, .sink = sink, .context = context};
    enum status status = prepare(&scoring, err);
    status = status == STATUS_OK ? run_feed(&scoring, dataset, err) : status;
    status = status == STATUS_OK ? explain(&scoring, skew, err) : status;
    release(&scoring);
    return status;
}

enum status scorer_run_batches(const struct scorer *scorer, struct batch_source source,
                               score_sink sink, void *context, struct error *err)
{
    struct scoring scoring = {.scorer = scorer, .source = source, .sink = sink, .context = context};
    enum status status = prepare(&scoring, err);
    status = status == STATUS_OK ? run_group(&scoring, err) : status;
    release(&scoring);
    return status;
}
