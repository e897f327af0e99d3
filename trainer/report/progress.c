#include "trainer/report/progress.h"

#include "common/base/activity.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "trainer/data/input/stall.h"

#include <math.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    BAR_INTERVAL_MS = 100,
    LINE_INTERVAL_MS = 10000,
    LOOK_INTERVAL_MS = 1000,
    BAR_CELLS = 16,
    LINE_BYTES = 512
};

void progress_init(struct progress *progress, const struct job *job, bool may_show_bar)
{
    *progress = (struct progress){.epochs = job->train.epochs,
                                  .label_count = job->data.labels.count,
                                  .has_rounds = job->data.watch,
                                  .shows_bar = may_show_bar && log_is_terminal()};
    progress->interval_ms = MIN_OF(progress->shows_bar ? BAR_INTERVAL_MS : LOOK_INTERVAL_MS,
                                   job->cluster.rpc_deadline_ms / 4);
    for (size_t i = 0; i < progress->label_count; i++) {
        struct job_label label = job_label(job, i);
        if (!label.is_regression && progress->shown_count < PROGRESS_LABELS_MAX) {
            progress->shown[progress->shown_count++] = (struct progress_label){
                .name = label.is_one_of_several ? label.name : NULL, .index = i};
        }
    }
    monitor_init(&progress->monitor);
}

void progress_fini(struct progress *progress)
{
    monitor_fini(&progress->monitor);
}

double progress_loss(const struct progress *progress)
{
    return progress->weight > 0 ? progress->loss_sum / progress->weight : NAN;
}

/* These four need the lock. */
static double share_done(const struct progress *progress)
{
    return feed_progress(progress->feed) * progress->feed_share;
}

static void forget_epoch(struct progress *progress)
{
    progress->loss_sum = progress->weight = 0;
    for (size_t i = 0; i < progress->shown_count; i++) {
        progress->shown[i].histogram = (struct auc_histogram){0};
    }
}

struct auc_text {
    char text[PROGRESS_LABELS_MAX * 64];
};

static struct auc_text auc_text(const struct progress *progress, const char *separator, size_t most)
{
    struct auc_text text = {""};
    for (size_t i = 0, used = 0; i < MIN_OF(progress->shown_count, most); i++) {
        const char *name = progress->shown[i].name;
        used += (size_t)snprintf(text.text + used, sizeof text.text - used, "%s%.40s%sAUC %.4f",
                                 separator, name == NULL ? "" : name, name == NULL ? "" : " ",
                                 auc_histogram_value(&progress->shown[i].histogram));
    }
    text_make_printable(text.text);
    return text;
}

static void describe(const struct progress *progress, double share, char line[LINE_BYTES])
{
    double elapsed_s = clock_seconds() - progress->started_s;
    double gained = share - progress->first_share;
    double left_s = gained > 0 ? fmin(elapsed_s * (1 - share) / gained, 1e9) : 0;
    snprintf(line, LINE_BYTES, "%3.0f%%  %.0f rows/s  loss %.4f%s  %s left", 100 * share,
             (double)progress->rows / (progress->seconds + elapsed_s), progress_loss(progress),
             auc_text(progress, "  ", 1).text,
             gained > 0 ? text_duration((uint64_t)ceil(left_s) * 1000).text : "?");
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

static void *show(void *argument)
{
    struct progress *progress = argument;
    uint64_t line_due_ms = clock_ms() + LINE_INTERVAL_MS;
    bool had_stalled = false;
    monitor_lock(&progress->monitor);
    while (progress->feed != NULL) {
        monitor_wait_ms(&progress->monitor, progress->interval_ms);
        if (progress->feed == NULL) {
            break;
        }
        double share = share_done(progress);
        char line[LINE_BYTES];
        size_t used = (size_t)snprintf(line, sizeof line, "%3.0f%%  ", 100 * share);
        bool has_stalled = stall_describe(line + used, sizeof line - used);
        bool is_due =
            progress->shows_bar || clock_ms() >= line_due_ms || (has_stalled && !had_stalled);
        had_stalled = has_stalled;
        if (!is_due || (!has_stalled && (share >= 1 || progress->weight == 0))) {
            continue;
        }
        line_due_ms = clock_ms() + LINE_INTERVAL_MS;
        if (!has_stalled) {
            describe(progress, share, line);
        }
        monitor_unlock(&progress->monitor);
        if (progress->shows_bar) {
            draw_bar(share, line);
        } else {
            log_info("%s", line);
        }
        monitor_lock(&progress->monitor);
    }
    monitor_unlock(&progress->monitor);
    return NULL;
}

enum status progress_start(struct progress *progress, const struct feed *feed, uint64_t feed_epochs,
                           struct error *err)
{
    progress->feed_share = (double)MIN_OF(feed_epochs, progress->epochs) / (double)progress->epochs;
    progress->recent_s = clock_seconds();
    progress->feed = feed;
    progress->started_s = progress->ended_s = clock_seconds();
    progress->first_share = -1;
    progress->epoch = 0;
    forget_epoch(progress);
    return thread_start(&progress->thread, "sherd-progress", show, progress, err);
}

static void log_epoch(const struct progress *progress)
{
    if (progress->weight > 0 && progress->has_rounds) {
        log_info("loss %.4f%s on the new rows", progress_loss(progress),
                 auc_text(progress, ", ", PROGRESS_LABELS_MAX).text);
    } else if (progress->weight > 0) {
        log_info("epoch %" PRIu64 "/%" PRIu64 ": loss %.4f%s on the training rows",
                 progress->epoch + 1, progress->epochs, progress_loss(progress),
                 auc_text(progress, ", ", PROGRESS_LABELS_MAX).text);
    }
}

void progress_stop(struct progress *progress)
{
    monitor_lock(&progress->monitor);
    bool is_complete = progress->feed != NULL && feed_progress(progress->feed) >= 1;
    progress->feed = NULL;
    monitor_notify(&progress->monitor);
    monitor_unlock(&progress->monitor);
    thread_join(&progress->thread);
    progress->seconds += progress->ended_s - progress->started_s;
    progress->started_s = progress->ended_s;
    log_status_line("");
    if (is_complete) {
        log_epoch(progress);
    }
}

void progress_add(struct progress *progress, const struct batch *batch,
                  const struct program_output *output)
{
    uint64_t epoch = progress->has_rounds ? 0 : position_epoch(batch->position);
    monitor_lock(&progress->monitor);
    /* A resumed run starts part of the way along. */
    if (progress->first_share < 0) {
        progress->first_share = share_done(progress);
    }
    if (epoch > progress->epoch) {
        log_epoch(progress);
        progress->epoch = epoch;
        forget_epoch(progress);
    }
    if (epoch == progress->epoch) {
        progress->loss_sum += output->loss_sum;
        progress->weight += output->weight;
    }
    for (size_t i = 0;
         epoch == progress->epoch && output->scores != NULL && i < progress->shown_count; i++) {
        struct progress_label *label = &progress->shown[i];
        auc_histogram_add(&label->histogram, output->scores + label->index,
                          batch->labels + label->index, progress->label_count, batch->weights,
                          batch->rows);
    }
    progress->recent_loss_sum += output->loss_sum;
    progress->recent_weight += output->weight;
    progress->rows += batch->rows;
    progress->batches++;
    activity_add_rows(batch->rows);
    progress->ended_s = clock_seconds();
    monitor_unlock(&progress->monitor);
}

void progress_tick(struct progress *progress)
{
    monitor_lock(&progress->monitor);
    progress->ended_s = clock_seconds();
    monitor_unlock(&progress->monitor);
}

uint64_t progress_batches(struct progress *progress)
{
    monitor_lock(&progress->monitor);
    uint64_t batches = progress->batches;
    monitor_unlock(&progress->monitor);
    return batches;
}

struct recent progress_take_recent(struct progress *progress)
{
    struct recent recent = {NAN, NAN};
    monitor_lock(&progress->monitor);
    if (progress->recent_weight > 0) {
        recent.loss = progress->recent_loss_sum / progress->recent_weight;
        recent.rows_per_s = (double)(progress->rows - progress->rows_before) /
                            (clock_seconds() - progress->recent_s);
        progress->recent_s = clock_seconds();
        progress->recent_loss_sum = progress->recent_weight = 0;
        progress->rows_before = progress->rows;
    }
    monitor_unlock(&progress->monitor);
    return recent;
}
