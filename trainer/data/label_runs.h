/* label_runs.h: tells when a stream's labels come in runs too long for a window to mix, by
 * comparing a sample of each window's labels with those of the first. One thread at a time. */
#pragma once

#include "trainer/data/dataset.h"
#include "trainer/data/parse/builder.h"
#include "trainer/data/window.h"

enum {
    LABEL_SAMPLE_MAX = 4096
};

struct label_sample {
    size_t count;
    float least, most;
    float labels[LABEL_SAMPLE_MAX];
};

struct label_runs {
    const struct dataset *dataset;
    bool is_only_lane, has_first;
    size_t sample_rows;
    struct builder builder;
    struct batch *batch;
    struct label_sample *first, *latest; /* [label_count] each. */
};

MUST_USE enum status label_runs_create(const struct dataset *dataset,
                                       const struct features *features, size_t window_rows,
                                       bool is_only_lane, struct label_runs **out,
                                       struct error *err);
void label_runs_destroy(struct label_runs *runs);

/* Makes the next window the first. */
void label_runs_forget(struct label_runs *runs);
/* STATUS_INVALID, with the remedy, if the runs are too long. */
MUST_USE enum status label_runs_check(struct label_runs *runs, const struct window *window,
                                      struct error *err);
