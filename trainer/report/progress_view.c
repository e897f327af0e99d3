#include "trainer/report/progress_view.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    BAR_INTERVAL_MS = 100,
    LINE_INTERVAL_MS = 10000,
    LOOK_INTERVAL_MS = 1000,
    BAR_CELLS = 16,
    LINE_BYTES = 512
};

void progress_view_init(struct progress_view *view, uint64_t rpc_deadline_ms)
{
    *view = (struct progress_view){.shows_bar = log_is_terminal(),
                                   .line_due_ms = clock_ms() + LINE_INTERVAL_MS};
    view->interval_ms =
        MIN_OF(view->shows_bar ? BAR_INTERVAL_MS : LOOK_INTERVAL_MS, rpc_deadline_ms / 4);
}

/* The job's AUC is taken as the mean of the ranks', whose rows are samples of the same data. */
static struct progress_figures add_up(const struct progress_figures *ranks, size_t rank_count)
{
    struct progress_figures job = {.left_s = NAN};
    double auc_weight = 0, ranks_with_rows = 0;
    for (const struct progress_figures *rank = ranks; rank < ranks + rank_count; rank++) {
        job.is_training |= rank->is_training;
        if (rank->is_training && job.stall[0] == '\0') {
            memcpy(job.stall, rank->stall, sizeof job.stall - 1);
        }
        if (rank->rows == 0 && rank_count > 1) {
            continue;
        }
        ranks_with_rows++;
        job.share += rank->share;
        job.left_s = fmax(job.left_s, rank->left_s);
        job.rows += rank->rows;
        job.seconds = fmax(job.seconds, rank->seconds);
        job.loss_sum += rank->loss_sum;
        job.weight += rank->weight;
        job.auc_label = rank->auc_label;
        if (!isnan(rank->auc)) {
            job.auc += rank->auc * rank->weight;
            auc_weight += rank->weight;
        }
    }
    job.share /= fmax(ranks_with_rows, 1);
    job.auc = auc_weight > 0 ? job.auc / auc_weight : NAN;
    return job;
}

static void describe(const struct progress_figures *job, char line[LINE_BYTES])
{
    if (job->stall[0] != '\0') {
        snprintf(line, LINE_BYTES, "%3.0f%%  %s", 100 * job->share, job->stall);
        return;
    }
    char auc[64] = "";
    if (job->auc_label != NULL) {
        snprintf(auc, sizeof auc, "  %.40s%sAUC %.4f", job->auc_label,
                 job->auc_label[0] == '\0' ? "" : " ", job->auc);
        text_make_printable(auc);
    }
    snprintf(line, LINE_BYTES, "%3.0f%%  %.0f rows/s  loss %.4f%s  %s left", 100 * job->share,
             job->rows / job->seconds, job->loss_sum / job->weight, auc,
             isnan(job->left_s) ? "?" : text_duration((uint64_t)ceil(job->left_s) * 1000).text);
}

static void draw_bar(double share, const char *figures)
{
    char line[LINE_BYTES + BAR_CELLS + 4] = "[";
    for (int cell = 0; cell < BAR_CELLS; cell++) {
        line[1 + cell] = cell < (int)(share * (double)BAR_CELLS) ? '#' : '-';
    }
    snprintf(line + 1 + BAR_CELLS, sizeof line - 1 - BAR_CELLS, "] %s", figures);
    /* A line that wraps cannot be drawn over. */
    struct winsize window = {0};
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 &&
        window.ws_col <= sizeof line) {
        line[window.ws_col - 1] = '\0';
    }
    log_status_line(line);
}

void progress_view_show(struct progress_view *view, const struct progress_figures *ranks,
                        size_t rank_count)
{
    struct progress_figures job = add_up(ranks, rank_count);
    bool has_stalled = job.stall[0] != '\0';
    bool is_due =
        view->shows_bar || clock_ms() >= view->line_due_ms || (has_stalled && !view->had_stalled);
    view->had_stalled = has_stalled;
    if (!job.is_training) {
        log_status_line("");
        return;
    }
    if (!is_due || (!has_stalled && (job.share >= 1 || job.weight == 0))) {
        return;
    }
    view->line_due_ms = clock_ms() + LINE_INTERVAL_MS;
    char line[LINE_BYTES];
    describe(&job, line);
    if (view->shows_bar) {
        draw_bar(job.share, line);
    } else {
        log_info("%s", line);
    }
}
