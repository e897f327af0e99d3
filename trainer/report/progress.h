/* progress.h: counts what one rank has trained, and has it shown while the rank trains. */
#pragma once

#include "common/base/thread.h"
#include "trainer/data/feed.h"
#include "trainer/eval/measures.h"
#include "trainer/graph/compiled_program.h"
#include "trainer/report/progress_view.h"

enum {
    PROGRESS_LABELS_MAX = 4
};

struct progress_label {
    const char *name; /* Empty if the job has no other. */
    size_t index;
    struct auc_histogram histogram;
};

struct progress {
    uint64_t epochs;
    size_t label_count;
    bool has_rounds; /* Then a feed counts as one epoch, though each of its files is one. */
    struct progress_view view;
    struct progress_figures *published;

    struct monitor monitor;
    struct thread thread;
    const struct feed *feed; /* NULL while the clock stands still. */
    double started_s, ended_s, first_share;
    double feed_share; /* Of all epochs, those that the feed covers. */
    double seconds;    /* Of training, up to `started_s`. */
    uint64_t rows, batches;
    /* Of the newest epoch that any worker has reached. */
    uint64_t epoch;
    double loss_sum, weight;
    struct progress_label shown[PROGRESS_LABELS_MAX]; /* The first binary labels. */
    size_t shown_count;
    /* Since progress_take_recent. */
    double recent_s, recent_loss_sum, recent_weight;
    uint64_t rows_before;
};

/* With `published`, the figures go there for another process to show. It may be NULL. */
void progress_init(struct progress *progress, const struct job *job,
                   struct progress_figures *published);
void progress_fini(struct progress *progress);

/* The clock runs from a start to the last batch or tick before the stop. They may be repeated. */
MUST_USE enum status progress_start(struct progress *progress, const struct feed *feed,
                                    uint64_t feed_epochs, struct error *err);
void progress_stop(struct progress *progress);

/* Any thread. */
void progress_add(struct progress *progress, const struct batch *batch,
                  const struct program_output *output);
void progress_tick(struct progress *progress);
uint64_t progress_batches(struct progress *progress);

/* Since the last call; NAN if nothing was trained. Any thread. */
struct recent {
    double loss, rows_per_s;
};
struct recent progress_take_recent(struct progress *progress);

/* Over the last epoch; NAN if nothing was trained. After the stop. */
double progress_loss(const struct progress *progress);
