/* progress_view.h: shows a job's progress on stderr: a bar on a terminal, and a plain line now and
 * then elsewhere. Input that has stalled takes the place of the figures. One thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* One rank's. Another process may read it while it is written, so no member depends on another. */
struct progress_figures {
    bool is_training;
    double share, left_s; /* `left_s` is NAN until it is known. */
    double rows, seconds;
    double loss_sum, weight, auc; /* Of the rank's newest epoch. */
    const char *auc_label;        /* "" for a job's only label; NULL if none is binary. */
    char stall[480];              /* Empty, unless input has stalled. */
};

struct progress_view {
    bool shows_bar, had_stalled;
    uint64_t interval_ms; /* Between looks at what there is to show. */
    uint64_t line_due_ms;
};

void progress_view_init(struct progress_view *view, uint64_t rpc_deadline_ms);

/* Shows the figures of all `ranks` together, if it is time to. Clears the bar if none trains. */
void progress_view_show(struct progress_view *view, const struct progress_figures *ranks,
                        size_t rank_count);
