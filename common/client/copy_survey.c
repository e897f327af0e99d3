#include "common/client/copy_survey.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/client/peer_link.h"
#include "common/client/session_catalog.h"
#include "common/wire/endpoint.h"

void copy_survey_fini(struct copy_survey *survey)
{
    peer_set_fini(&survey->former);
    copy_map_fini(&survey->map);
    buffer_fini(&survey->addresses);
    buffer_fini(&survey->sources);
    buffer_fini(&survey->outline);
    *survey = (struct copy_survey){0};
}

struct copy_sources copy_survey_sources(const struct copy_survey *survey)
{
    return (struct copy_sources){buffer_bytes(&survey->sources), buffer_bytes(&survey->addresses)};
}

const char *copy_survey_address(const struct copy_survey *survey, size_t server)
{
    return texts_at(buffer_bytes(&survey->addresses), server);
}

/* The rest of a manifest may be larger than a request before a join may be. */
static void encode_outline(const struct manifest *manifest, struct buffer *out)
{
    static const uint64_t mark;
    struct manifest outline = {.save_id = manifest->save_id,
                               .step = manifest->step,
                               .shards = manifest->shards,
                               .trainers = 1,
                               .workers = 1,
                               .marks = {&mark, sizeof mark},
                               .files = manifest->files,
                               .bases = manifest->bases,
                               .tables = manifest->tables};
    manifest_encode(&outline, out);
}

static bool is_listed(struct bytes addresses, const char *wanted)
{
    const char *address = NULL;
    while ((address = texts_next(addresses, address)) != NULL && strcmp(address, wanted) != 0) {
    }
    return address != NULL;
}

/* Lists the job's servers, and then the others that saved the checkpoint. Returns how many. */
static size_t list_servers(struct copy_survey *survey, const struct manifest *manifest,
                           size_t servers)
{
    const struct link *link = survey->session->link;
    size_t count = servers;
    if (link_address(link, 0) == NULL) {
        return count;
    }
    for (size_t i = 0; i < servers; i++) {
        const char *address = link_address(link, i);
        buffer_append(&survey->addresses, address, strlen(address) + 1);
    }
    for (const char *address = NULL;
         count < servers + SERVERS_MAX && (address = texts_next(manifest->servers, address));) {
        if (!is_listed(buffer_bytes(&survey->addresses), address)) {
            buffer_append(&survey->addresses, address, strlen(address) + 1);
            count++;
        }
    }
    return count;
}

static enum status note_reply(struct copy_survey *survey, size_t server,
                              const struct message *reply, struct error *err)
{
    struct copy_map *map = &survey->map;
    struct bytes copies = reply->locate_reply.copies;
    if (copies.size != (map->shares + 1) * sizeof(struct share_copy)) {
        return FAIL(err, STATUS_PROTOCOL, "a server told of the wrong number of shares");
    }
    memcpy(copy_map_at(map, server, 0), copies.data, copies.size);
    map->holders[server].machine = reply->locate_reply.machine;
    const char *address = copy_survey_address(survey, server);
    struct endpoint endpoint;
    if (address != NULL && endpoint_parse(address, &endpoint, err) == STATUS_OK) {
        map->holders[server].host = hash_name(endpoint.host);
    }
    return STATUS_OK;
}

static bool lacks_a_share(const struct copy_map *map)
{
    bool lacks = false;
    for (size_t share = 0; !lacks && share < map->shares; share++) {
        lacks = copy_map_count(map, share) == 0;
    }
    return lacks;
}

static enum status check_stop(void *session, struct error *err)
{
    return session_check_stop(session, err);
}

/* Such a server may well be gone for good. If all are, they are not waited for a second time. */
static enum status ask_former_servers(struct copy_survey *survey, const struct message *request,
                                      struct error *err)
{
    struct session *session = survey->session;
    const struct copy_map *map = &survey->map;
    uint64_t list = hash_bytes(survey->addresses.data, survey->addresses.size, 0);
    if (map->servers == map->job_servers || list == session->copies.silent_list) {
        return STATUS_OK;
    }
    bool is_started[SERVERS_MAX];
    struct error cause;
    for (size_t i = map->job_servers; i < map->servers; i++) {
        is_started[i - map->job_servers] =
            peer_set_start(&survey->former, i, request, &cause) == STATUS_OK;
    }
    bool has_heard = false;
    for (size_t i = map->job_servers; i < map->servers; i++) {
        const struct message *reply;
        if (!is_started[i - map->job_servers]) {
            continue;
        }
        if (peer_set_wait(&survey->former, i, &reply, &cause) == STATUS_OK) {
            TRY(note_reply(survey, i, reply, err));
            has_heard = true;
        } else {
            TRY(session_check_stop(session, err));
            log_warning("cannot ask a server that saved %s/step-%" PRIu64 " for its shares: %s",
                        survey->dir, survey->step, cause.message);
        }
    }
    session->copies.silent_list = has_heard ? 0 : list;
    return STATUS_OK;
}

/* A job that saves increments prunes a step's folder, while later ones have links to its files.
 * False if there is no later one. */
static bool turn_to_newest_folder(struct copy_survey *survey)
{
    struct buffer steps = {0};
    struct error unused;
    uint64_t before = survey->folder_step;
    if (session_list(survey->session, survey->dir, &steps, &unused) == STATUS_OK &&
        steps.size > 0) {
        uint64_t newest = integer_at(buffer_bytes(&steps), steps.size / sizeof newest - 1);
        survey->folder_step = MAX_OF(before, newest);
    }
    buffer_fini(&steps);
    return survey->folder_step > before;
}

static enum status ask_for_rows(void *context, size_t server, const struct message *request,
                                const struct message **reply, struct error *err)
{
    struct copy_survey *survey = context;
    if (server >= survey->map.job_servers) {
        return peer_set_call(&survey->former, server, request, reply, err);
    }
    struct message addressed = *request;
    addressed.catalog.read_rows.server = server;
    uint64_t first_step = survey->folder_step;
    do {
        addressed.catalog.read_rows.step = survey->folder_step;
        TRY(session_check_stop(survey->session, err));
        TRY(session_call(survey->session, &addressed, err));
        *reply = survey->session->call->replies[0];
        if ((*reply)->rows_reply.file_bytes > 0) {
            return STATUS_OK;
        }
    } while (turn_to_newest_folder(survey));
    /* Another server may have it there. The listing has taken the reply's place. */
    static const struct message missing = {.type = MESSAGE_READ_ROWS};
    survey->folder_step = first_step;
    *reply = &missing;
    return STATUS_OK;
}

static enum status fill_map(struct copy_survey *survey, uint64_t routing, struct error *err)
{
    struct session *session = survey->session;
    struct message request = {.type = MESSAGE_LOCATE,
                              .routing = routing,
                              .catalog.locate.manifest = buffer_bytes(&survey->outline)};
    TRY(session_ask_about(session, &request, survey->dir, err));
    request.routing = 0; /* It means nothing on the links to former servers. */
    for (size_t i = 0; i < session->call->reply_count; i++) {
        TRY(note_reply(survey, i, session->call->replies[i], err));
    }
    if (lacks_a_share(&survey->map)) {
        TRY(ask_former_servers(survey, &request, err));
    }
    for (size_t share = 0; share < survey->map.shares; share++) {
        copy_map_sources(&survey->map, share, &survey->sources);
    }
    return survey->sources.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

/* STATUS_MOVED if the servers have changed meanwhile. */
static enum status try_survey(struct copy_survey *survey, struct session *session, const char *dir,
                              const struct manifest *manifest, struct error *err)
{
    copy_survey_fini(survey);
    *survey = (struct copy_survey){.session = session,
                                   .dir = dir,
                                   .step = manifest->step,
                                   .folder_step = manifest->step,
                                   .dialer = peer_link_dialer(session->link->tls)};
    encode_outline(manifest, &survey->outline);
    struct server_plan plan;
    link_plan(session->link, &plan, false);
    size_t servers = list_servers(survey, manifest, plan.servers);
    if (survey->outline.failed || survey->addresses.failed) {
        return FAIL_NO_MEMORY(err);
    }
    survey->former =
        (struct peer_set){.dialer = &survey->dialer,
                          .addresses = buffer_bytes(&survey->addresses),
                          .deadline_ms = MIN_OF(session->join.deadline_ms, SPARE_PEER_DEADLINE_MS),
                          .cancel = {check_stop, session}};
    TRY(copy_map_init(&survey->map, manifest->shards, plan.servers, servers, err));
    TRY(fill_map(survey, session->routing != 0 ? session->routing : plan.routing, err));
    survey->save_id = manifest->save_id;
    survey->stream = (struct copy_stream){
        .dir = dir, .from = copy_survey_sources(survey), .ask = ask_for_rows, .context = survey};
    return STATUS_OK;
}

enum status copy_survey_take(struct copy_survey *survey, struct session *session, const char *dir,
                             const struct manifest *manifest, struct error *err)
{
    enum status status;
    do {
        status = try_survey(survey, session, dir, manifest, err);
    } while (status == STATUS_MOVED && session->routing == 0);
    return status;
}

enum status copy_survey_open(struct copy_survey *survey, struct session *session, const char *dir,
                             struct rows_file *file, const struct rows_key *key, struct error *err)
{
    const struct manifest *manifest = key->manifest;
    if (survey->stream.ask == NULL || survey->save_id != manifest->save_id ||
        survey->step != manifest->step || survey->map.shares != manifest->shards) {
        TRY(copy_survey_take(survey, session, dir, manifest, err));
    }
    return copy_stream_open(&survey->stream, file, NULL, key, err);
}
