#include "trainer/report/progress.h"

#include "common/base/activity.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "trainer/data/input/stall.h"

#include <math.h>
#include <stdio.h>

void progress_init(struct progress *progress, const struct job *job,
                   struct progress_figures *published)
{
    *progress = (struct progress){.epochs = job->train.epochs,
                                  .label_count = job->data.labels.count,
                                  .has_rounds = job->data.watch,
                                  .published = published};
    progress_view_init(&progress->view, job->cluster.rpc_deadline_ms);
    for (size_t i = 0; i < progress->label_count; i++) {
        struct job_label label = job_label(job, i);
        if (!label.is_regression && progress->shown_count < PROGRESS_LABELS_MAX) {
            progress->shown[progress->shown_count++] = (struct progress_label){
                .name = label.is_one_of_several ? label.name : "", .index = i};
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

static struct auc_text auc_text(const struct progress *progress)
{
    struct auc_text text = {""};
    for (size_t i = 0, used = 0; i < progress->shown_count; i++) {
        const char *name = progress->shown[i].name;
        used += (size_t)snprintf(text.text + used, sizeof text.text - used, ", %.40s%sAUC %.4f",
                                 name, name[0] == '\0' ? "" : " ",
                                 auc_histogram_value(&progress->shown[i].histogram));
    }
    text_make_printable(text.text);
    return text;
}

static struct progress_figures figures_now(const struct progress *progress)
{
    double elapsed_s = clock_seconds() - progress->started_s;
    double share = share_done(progress), gained = share - progress->first_share;
    bool has_gained = progress->first_share >= 0 && gained > 0;
    struct progress_figures figures = {
        .is_training = true,
        .share = share,
        .left_s = has_gained ? fmin(elapsed_s * (1 - share) / gained, 1e9) : NAN,
        .rows = (double)progress->rows,
        .seconds = progress->seconds + elapsed_s,
        .loss_sum = progress->loss_sum,
        .weight = progress->weight};
    if (progress->shown_count > 0) {
        figures.auc_label = progress->shown[0].name;
        figures.auc = auc_histogram_value(&progress->shown[0].histogram);
    }
    if (!stall_describe(figures.stall, sizeof figures.stall)) {
        figures.stall[0] = '\0';
    }
    return figures;
}

static void pass_on(struct progress *progress, const struct progress_figures *figures)
{
    if (progress->published != NULL) {
        *progress->published = *figures;
    } else {
        progress_view_show(&progress->view, figures, 1);
    }
}

static void *show(void *argument)
{
    struct progress *progress = argument;
    monitor_lock(&progress->monitor);
    while (progress->feed != NULL) {
        monitor_wait_ms(&progress->monitor, progress->view.interval_ms);
        if (progress->feed != NULL) {
            struct progress_figures figures = figures_now(progress);
            monitor_unlock(&progress->monitor);
            pass_on(progress, &figures);
            monitor_lock(&progress->monitor);
        }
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
        log_info("loss %.4f%s on the new rows", progress_loss(progress), auc_text(progress).text);
    } else if (progress->weight > 0) {
        log_info("epoch %" PRIu64 "/%" PRIu64 ": loss %.4f%s on the training rows",
                 progress->epoch + 1, progress->epochs, progress_loss(progress),
                 auc_text(progress).text);
    }
}

void progress_stop(struct progress *progress)
{
    monitor_lock(&progress->monitor);
    bool is_complete = progress->feed != NULL && feed_progress(progress->feed) >= 1;
    struct progress_figures last =
        progress->feed != NULL ? figures_now(progress) : (struct progress_figures){0};
    last.is_training = false;
    progress->feed = NULL;
    monitor_notify(&progress->monitor);
    monitor_unlock(&progress->monitor);
    thread_join(&progress->thread);
    progress->seconds += progress->ended_s - progress->started_s;
    progress->started_s = progress->ended_s;
    pass_on(progress, &last);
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
