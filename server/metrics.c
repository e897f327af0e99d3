#include "server/metrics.h"

#include "common/http/prometheus.h"
#include "common/shard/job_report.h"
#include "common/wire/placement.h"

#define METRICS(X)                                                                                 \
    X(connections, gauge, "Open connections, but for those of HTTP.")                              \
    X(loop_stall_seconds, gauge, "Time since the slowest event loop came round.")                  \
    X(memory_bytes, gauge, "Resident memory.")                                                     \
    X(memory_limit_bytes, gauge, "The limit on resident memory.")                                  \
    X(disk_free_bytes, gauge, "Space that is left under the root.")                                \
    X(received_bytes_total, counter, "Bytes of requests.")                                         \
    X(sent_bytes_total, counter, "Bytes of replies.")                                              \
    X(request_duration_seconds, histogram, "From a request's arrival to its reply.")               \
    X(request_failures_total, counter, "Requests that were answered with an error.")               \
    X(job_step, gauge, "The step that the job has reached.")                                       \
    X(job_trainers, gauge, "Ranks that take part in the job.")                                     \
    X(job_absent_trainers, gauge, "Ranks that are needed and not connected.")                      \
    X(job_checkpoint_step, gauge, "The step of the last checkpoint.")                              \
    X(job_checkpoint_age_seconds, gauge, "Age of the last checkpoint, or else of the job.")        \
    X(job_failed_saves_total, counter, "Saves that failed on this server.")                        \
    X(job_servers, gauge, "Servers that hold the job's partitions.")                               \
    X(job_absent_servers, gauge, "Servers that are listed for the job, and hold none.")            \
    X(job_partitions, gauge, "Partitions on this server.")                                         \
    X(job_partitions_lacking_replica, gauge, "The job's partitions with too few replicas.")        \
    X(job_moving_partitions, gauge, "The job's partitions that are being copied.")                 \
    X(table_rows, gauge, "Rows on this server.")                                                   \
    X(table_bytes, gauge, "Memory of those rows and their index.")                                 \
    X(table_expired_rows_total, counter, "Rows freed by table.ttl.")                               \
    X(table_evicted_rows_total, counter, "Rows freed for lack of room.")                           \
    X(trainer_takes_part, gauge, "1 if the rank takes part in the job, or 0.")                     \
    X(trainer_barrier_wait_seconds_total, counter, "Time spent waiting at batch barriers.")        \
    X(trainer_late_seconds, gauge, "How long the rank has been late, or 0.")

#define AS_ENUM(name, type, help) METRIC_##name,
#define AS_ROW(name, type, help) {"sherd_" #name, #type, help},

enum metric {
    METRICS(AS_ENUM) METRIC_COUNT
};

static const struct prometheus_metric metrics[] = {METRICS(AS_ROW)};

static void add(struct prometheus_page *page, enum metric metric, uint64_t value)
{
    prometheus_add(page, metric, (double)value);
}

static void add_ms(struct prometheus_page *page, enum metric metric, uint64_t duration_ms)
{
    prometheus_add(page, metric, (double)duration_ms / 1000);
}

static void add_requests(struct prometheus_page *page, const char *type,
                         const struct type_traffic *counts)
{
    page->labels.size = 0;
    prometheus_label(page, "type", type);
    prometheus_add_histogram(page, METRIC_request_duration_seconds, latency_bounds_s,
                             LATENCY_BOUNDS, counts->buckets, (double)counts->duration_ns / 1e9);
    add(page, METRIC_request_failures_total, counts->failures);
}

static void add_placement(struct prometheus_page *page, const struct job_report *job)
{
    struct placement placement;
    struct error unused;
    if (placement_decode(buffer_bytes(&job->placement), &placement, &unused) != STATUS_OK) {
        return;
    }
    size_t members = placement_count(&placement, ROLE_MEMBER);
    struct partition_set owned = placement_partitions(&placement, job->slot, false);
    add(page, METRIC_job_servers, members);
    add(page, METRIC_job_absent_servers,
        placement_count(&placement, ROLE_MEMBER | ROLE_WANTED) - members);
    add(page, METRIC_job_partitions, partition_set_count(&owned));
    add(page, METRIC_job_partitions_lacking_replica, placement_lacking(&placement));
    add(page, METRIC_job_moving_partitions, job->moving);
}

static void add_job(struct prometheus_page *page, const struct job_report *job)
{
    page->labels.size = 0;
    prometheus_label(page, "job_name", job->name); /* `job` is Prometheus's own. */
    prometheus_label(page, "dir", job->dir);
    size_t job_size = page->labels.size;
    add(page, METRIC_job_step, job->step);
    add(page, METRIC_job_trainers, job->members);
    add(page, METRIC_job_absent_trainers, job->absent);
    if (job->saves) {
        add(page, METRIC_job_checkpoint_step, job->saved_step);
        add_ms(page, METRIC_job_checkpoint_age_seconds, job->checkpoint_age_ms);
        add(page, METRIC_job_failed_saves_total, job->failed_saves);
    }
    add_placement(page, job);
    for (size_t t = 0; t < job->table_count; t++, page->labels.size = job_size) {
        const struct table_report *table = &job->tables[t];
        prometheus_label(page, "table", table->name);
        add(page, METRIC_table_rows, table->rows);
        add(page, METRIC_table_bytes, table->bytes);
        add(page, METRIC_table_expired_rows_total, table->losses.expired);
        add(page, METRIC_table_evicted_rows_total, table->losses.evicted);
    }
    for (size_t i = 0; i < job->rank_count; i++, page->labels.size = job_size) {
        const struct rank_report *rank = &job->ranks[i];
        buffer_printf(&page->labels, ",rank=\"%zu\"", rank->rank);
        add(page, METRIC_trainer_takes_part, rank->is_member);
        if (job->sync) {
            add_ms(page, METRIC_trainer_barrier_wait_seconds_total, rank->barrier_wait_ms);
        }
        add_ms(page, METRIC_trainer_late_seconds,
               rank->late.reason == LATE_NOT ? 0 : rank->late.duration_ms);
    }
}

/* The loops need the list of jobs for joins, so it is held only while the figures are copied. */
static void copy_report(void *context, const char *name, struct shard *shard)
{
    (void)name;
    struct buffer *reports = context;
    struct job_report *report = buffer_extend(reports, sizeof *report);
    reports->failed |= report != NULL && !shard_report(shard, report);
}

void metrics_write(const struct vitals *vitals, struct jobs *jobs, struct buffer *out)
{
    struct prometheus_page page = {.metrics = metrics, .count = METRIC_COUNT};
    add(&page, METRIC_connections, vitals->connections);
    add_ms(&page, METRIC_loop_stall_seconds, vitals->stalled_ms);
    add(&page, METRIC_memory_bytes, vitals->memory_bytes);
    add(&page, METRIC_memory_limit_bytes, vitals->memory_limit_bytes);
    add(&page, METRIC_disk_free_bytes, vitals->disk_free_bytes);
    add(&page, METRIC_received_bytes_total, vitals->traffic.received_bytes);
    add(&page, METRIC_sent_bytes_total, vitals->traffic.sent_bytes);
    for (size_t type = 0; type < MESSAGE_TYPE_COUNT; type++) {
        if (type != MESSAGE_HEARTBEAT) {
            add_requests(&page, message_spec(type)->name, &vitals->traffic.types[type]);
        }
    }
    struct buffer reports = {0};
    jobs_visit(jobs, copy_report, &reports);
    for (size_t at = 0; at < reports.size; at += sizeof(struct job_report)) {
        struct job_report *report = (struct job_report *)(reports.data + at);
        add_job(&page, report);
        job_report_fini(report);
    }
    out->failed |= reports.failed;
    prometheus_finish(&page, out);
    buffer_fini(&reports);
}
