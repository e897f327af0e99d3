#include "server/admin.h"

#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/client/remote.h"
#include "common/shard/ledger.h"
#include "common/wire/endpoint.h"
#include "common/wire/rank_flags.h"
#include "server/placement_text.h"
#include "server/usage.h"

#include <stdio.h>

enum {
    DEADLINE_MS = 3000,
    LATE_PRINTED_MAX = 16
};

struct query {
    struct message request;
    bool json;
    const char *secret_file;
    const char *servers[SERVERS_MAX];
    size_t server_count;
};

static const char *late_reason_name(uint64_t reason)
{
    static const char *const names[LATE_COUNT] = {"on time", "slow", "silent", "absent"};
    return reason < LATE_COUNT ? names[reason] : "late";
}

static bool next_late(struct bytes *list, struct late_rank *late)
{
    struct error unused;
    *late = (struct late_rank){0};
    return list->size > 0 && record_decode(late_rank_fields, list, late, &unused) == STATUS_OK;
}

static json_t *late_json(struct bytes list)
{
    json_t *ranks = json_array();
    for (struct late_rank late; next_late(&list, &late);) {
        json_push(&ranks,
                  JSON_MEMBERS({"rank", json_count(late.rank)}, {"host", json_text(late.host)},
                               {"state", json_text(late_reason_name(late.reason))},
                               {"holds_barrier", json_boolean(late.is_awaited)},
                               {"seconds", json_number((double)late.duration_ms / 1000)},
                               {"steps_behind", json_count(late.steps_behind)}));
    }
    return ranks;
}

static void print_late(struct bytes list)
{
    size_t count = 0;
    for (struct late_rank late; next_late(&list, &late);) {
        if (++count > LATE_PRINTED_MAX) {
            continue;
        }
        text_make_printable(late.host);
        printf("    late: rank %" PRIu64 "%s%s is %s", late.rank,
               late.host[0] != '\0' ? " on " : "", late.host, late_reason_name(late.reason));
        if (late.steps_behind > 0) {
            printf(", %" PRIu64 " steps behind", late.steps_behind);
        }
        printf(late.is_awaited            ? "; the barrier has waited %s\n"
               : late.reason == LATE_SLOW ? "; it last sent %s ago\n"
                                          : "; not heard for %s\n",
               text_duration(late.duration_ms).text);
    }
    if (count > LATE_PRINTED_MAX) {
        printf("    late: %zu more; --json lists all\n", count - LATE_PRINTED_MAX);
    }
}

static json_t *members_json(const struct job_state *state)
{
    json_t *ranks = json_array();
    bool is_elastic = state->rank_flags.size > 0;
    size_t count = is_elastic ? state->rank_flags.size : MIN_OF(state->trainers, TRAINERS_MAX);
    for (size_t rank = 0; rank < count; rank++) {
        if (!is_elastic || rank_has_flag(state->rank_flags, rank, RANK_MEMBER)) {
            json_push(&ranks, json_count(rank));
        }
    }
    return ranks;
}

static void print_members(struct bytes rank_flags)
{
    struct buffer text = {0};
    rank_flags_list_members(rank_flags, &text);
    if (text.size > 0) {
        printf("    taking part: %s\n", buffer_text(&text));
    }
    buffer_fini(&text);
}

static json_t *job_json(const struct job_summary *job, const char *hosts)
{
    return JSON_MEMBERS(
        {"name", json_text(job->name)}, {"dir", json_text(job->dir)},
        {"phase", json_text(phase_name(job->state.phase))}, {"shard", json_count(job->shard)},
        {"shards", json_count(placement_shards(job))}, {"step", json_count(job->state.step)},
        {"rows", json_count(job->state.rows)}, {"bytes", json_count(job->state.bytes)},
        {"saving", json_boolean(job->state.saving)}, {"trainers", json_count(job->state.trainers)},
        {"absent", json_count(job->state.absent)}, {"complete", json_count(job->state.complete)},
        {"connected", json_text(hosts)}, {"late", late_json(job->late)},
        {"ranks", members_json(&job->state)}, {"placement", placement_json(job)});
}

static void print_job(struct job_summary *job, char *hosts)
{
    text_make_printable(job->name);
    text_make_printable(hosts);
    printf("  %s: %s%s, step %" PRIu64 ", %" PRIu64 " rows, %s, shard %" PRIu64 " of %" PRIu64 "\n",
           job->name, phase_name(job->state.phase), job->state.saving ? " and saving" : "",
           job->state.step, job->state.rows, text_size(job->state.bytes).text, job->shard,
           placement_shards(job));
    if (job->dir[0] != '\0') {
        text_make_printable(job->dir);
        printf("    checkpoints: %s\n", job->dir);
    }
    printf("    connected: %s", hosts[0] != '\0' ? hosts : "nobody");
    if (job->state.absent > 0) {
        printf("; %" PRIu64 " of %" PRIu64 " trainers absent, from rank %" PRIu64,
               job->state.absent, job->state.trainers, job->state.first_absent);
    }
    printf("\n");
    print_members(job->state.rank_flags);
    print_late(job->late);
    placement_print(job);
}

static enum status show_status(const struct query *query, const char *server,
                               const struct message *reply, struct error *err)
{
    json_t *jobs = json_array();
    if (!query->json) {
        printf("%s:%s\n", server, reply->status_reply.jobs.size == 0 ? " no jobs" : "");
    }
    enum status status = STATUS_OK;
    struct job_summary job = {0};
    for (struct bytes list = reply->status_reply.jobs;
         list.size > 0 &&
         (status = record_decode(job_summary_fields, &list, &job, err)) == STATUS_OK;
         job = (struct job_summary){0}) {
        char hosts[2048];
        snprintf(hosts, sizeof hosts, "%.*s", (int)MIN_OF(job.hosts.size, sizeof hosts),
                 job.hosts.size == 0 ? "" : (const char *)job.hosts.data);
        if (query->json) {
            json_push(&jobs, job_json(&job, hosts));
        } else {
            print_job(&job, hosts);
        }
    }
    if (query->json) {
        json_print(JSON_MEMBERS({"server", json_text(server)}, {"jobs", json_incref(jobs)}));
    }
    json_decref(jobs);
    return status;
}

static enum status show_drop(const struct query *query, const char *server,
                             const struct message *reply, struct error *err)
{
    if (reply->drop_reply.dropped == 0) {
        return FAIL(err, STATUS_INVALID, "server %s has no job '%s'", server,
                    query->request.drop.name);
    }
    printf("%s: dropped %s\n", server, query->request.drop.name);
    return STATUS_OK;
}

static enum status ask_server(const struct query *query, const char *server, struct error *err)
{
    struct link *link;
    TRY(remote_create(&server, 1, query->secret_file, DEADLINE_MS, &link, err));
    struct call *call = call_create(link, false);
    enum status status = call == NULL ? FAIL_NO_MEMORY(err) : STATUS_OK;
    if (status == STATUS_OK) {
        call_start(call, &query->request, NULL);
        status = call_wait(call, WAIT_FOREVER, err);
    }
    if (status == STATUS_OK) {
        status = (query->request.type == MESSAGE_DROP ? show_drop : show_status)(
            query, server, call->replies[0], err);
    }
    call_destroy(call);
    link_destroy(link);
    return status;
}

/* One server that is down does not hide the others. */
static enum status ask_all(struct query *query, struct error *err)
{
    if (query->server_count == 0) {
        query->servers[query->server_count++] = DEFAULT_ENDPOINT;
    }
    enum status result = STATUS_OK;
    for (size_t i = 0; i < query->server_count; i++) {
        struct error cause;
        enum status status = ask_server(query, query->servers[i], &cause);
        if (status == STATUS_OK) {
            continue;
        }
        if (query->json) {
            json_print(JSON_MEMBERS({"server", json_text(query->servers[i])},
                                    {"error", json_text(cause.message)}));
        }
        if (result != STATUS_OK) {
            log_error("%s", err->message);
        }
        result = status;
        *err = cause;
    }
    return result;
}

static enum status read_arguments(struct query *query, const char *command, int argc, char **argv,
                                  struct error *err)
{
    const struct flag *flags = usage_find(pserver_usages, command)->flags;
    struct arguments arguments = {argv, argc};
    struct argument argument;
    enum status status;
    while ((status = arguments_next(&arguments, flags, &argument, err)) == STATUS_OK) {
        if (argument.flag != NULL && argument.value != NULL) {
            query->secret_file = argument.value;
        } else if (argument.flag != NULL) {
            query->json = true;
        } else if (query->server_count == SERVERS_MAX) {
            return FAIL(err, STATUS_INVALID, "name at most %d servers", SERVERS_MAX);
        } else {
            query->servers[query->server_count++] = argument.value;
        }
    }
    return status == STATUS_END ? STATUS_OK : status;
}

enum status admin_status(int argc, char **argv, struct error *err)
{
    struct query query = {.request.type = MESSAGE_STATUS};
    TRY(read_arguments(&query, "status", argc, argv, err));
    return ask_all(&query, err);
}

enum status admin_drop(int argc, char **argv, struct error *err)
{
    struct query query = {.request.type = MESSAGE_DROP};
    if (argc == 0 || !TEXT_COPY(query.request.drop.name, argv[0])) {
        return FAIL(err, STATUS_INVALID, "drop needs a job's name, as `pserver status` shows it");
    }
    TRY(read_arguments(&query, "drop", argc - 1, argv + 1, err));
    return ask_all(&query, err);
}
