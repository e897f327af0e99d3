#include "common/client/session_copies.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/client/copy_survey.h"
#include "common/client/session_catalog.h"

#include <stdio.h>

enum {
    /* Rounds in which a server may fail, and leave its copies to another. */
    FAILED_ROUNDS_MAX = 2,
    DEPTH_MAX = 2
};

struct copying {
    struct session *session;
    const struct manifest *manifest;
    size_t depth; /* How many folders `previous` down it lies. */
    bool is_committed;
    char dir[DIR_BYTES + DEPTH_MAX * sizeof PREVIOUS_NAME];
    struct copy_survey survey;
    struct buffer tasks;
    bool has_failed[SERVERS_MAX];
    struct error trouble; /* The first. */
    size_t missing_before, missing;
};

enum status session_load_checkpoint(struct session *session, const char *dir,
                                    const struct manifest *manifest, uint64_t step,
                                    struct bytes marks, struct error *err)
{
    struct copy_survey survey = {0};
    enum status status = copy_survey_take(&survey, session, dir, manifest, err);
    if (status == STATUS_OK) {
        struct load_request load = {.step = step,
                                    .marks = marks,
                                    .manifest = buffer_bytes(&manifest->encoded),
                                    .from = copy_survey_sources(&survey)};
        TEXT_COPY(load.dir, dir);
        status = session_load(session, &load, err);
    }
    copy_survey_fini(&survey);
    return status;
}

size_t session_copies_wanted(const struct session *session)
{
    return session->copies.wanted != 0 ? session->copies.wanted : COPIES_DEFAULT;
}

struct copied_search {
    struct session *session;
    const char *dir;
    uint64_t newest_step, found_step;
};

/* STATUS_END unless it has all its copies. */
static enum status take_if_copied(void *context, const struct manifest *manifest, struct error *err)
{
    struct copied_search *search = context;
    if (manifest->step > search->newest_step) {
        return STATUS_END;
    }
    struct copy_survey survey = {0};
    enum status status = copy_survey_take(&survey, search->session, search->dir, manifest, err);
    if (status == STATUS_OK &&
        copy_map_all_missing(&survey.map, session_copies_wanted(search->session), true) > 0) {
        status = STATUS_END;
    }
    search->found_step = status == STATUS_OK ? manifest->step : 0;
    copy_survey_fini(&survey);
    return status;
}

enum status session_find_copied(struct session *session, const char *dir, uint64_t newest_step,
                                uint64_t *step, struct error *err)
{
    struct copied_search search = {session, dir, newest_step, 0};
    enum status status =
        session->link->servers == 1
            ? STATUS_END
            : session_try_checkpoints(session, dir, NULL, false, take_if_copied, &search, err);
    *step = search.found_step;
    return status == STATUS_END || status == STATUS_CORRUPT ? STATUS_OK : status;
}

static void name_directory(const struct session *session, size_t depth, char *dir, size_t size)
{
    snprintf(dir, size, "%s%s%s", session->join.dir, depth > 0 ? "/" PREVIOUS_NAME : "",
             depth > 1 ? "/" PREVIOUS_NAME : "");
}

/* The first share that no copy can give, or the count of shares. */
static size_t first_lost_share(const struct copy_map *map)
{
    size_t share = 0;
    while (share < map->shares && copy_map_may_read(map, share)) {
        share++;
    }
    return share;
}

/* STATUS_CORRUPT if a share has no copy to read. */
static enum status take_stock(struct copying *copying, struct error *err)
{
    struct copy_map *map = &copying->survey.map;
    TRY(copy_survey_take(&copying->survey, copying->session, copying->dir, copying->manifest, err));
    if (first_lost_share(map) < map->shares) {
        return FAIL(err, STATUS_CORRUPT, "share %zu of %s/step-%" PRIu64 " is gone from its disk",
                    first_lost_share(map), copying->dir, copying->manifest->step);
    }
    for (size_t server = 0; server < map->job_servers; server++) {
        map->holders[server].has_failed = copying->has_failed[server];
    }
    copying->missing =
        copy_map_all_missing(map, session_copies_wanted(copying->session), copying->is_committed);
    buffer_clear(&copying->tasks);
    copy_map_plan(map, session_copies_wanted(copying->session), &copying->tasks);
    return copying->tasks.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

static bool lacks_a_manifest(const struct copying *copying)
{
    const struct copy_map *map = &copying->survey.map;
    bool lacks = false;
    for (size_t server = 0; copying->is_committed && server < map->job_servers; server++) {
        lacks |= copy_map_at(map, server, map->shares)->state != COPY_WHOLE;
    }
    return lacks;
}

static enum status run_tasks(struct copying *copying, bool *has_trouble, struct error *err)
{
    struct session *session = copying->session;
    struct message request = {.type = MESSAGE_COPY,
                              .copy = {.manifest = buffer_bytes(&copying->manifest->encoded),
                                       .depth = copying->depth,
                                       .commits = copying->is_committed,
                                       .tasks = buffer_bytes(&copying->tasks),
                                       .from = copy_survey_sources(&copying->survey)}};
    TRY(session_call(session, &request, err));
    *has_trouble = false;
    for (size_t i = 0; i < session->call->reply_count; i++) {
        const char *trouble = session->call->replies[i]->copy_reply.trouble;
        if (trouble[0] != '\0' && copying->trouble.message[0] == '\0') {
            error_set(&copying->trouble, "server %s: %s", link_address(session->link, i), trouble);
        }
        *has_trouble |= trouble[0] != '\0' && !copying->has_failed[i];
        copying->has_failed[i] |= trouble[0] != '\0';
    }
    return STATUS_OK;
}

static enum status make_copies(struct copying *copying, struct error *err)
{
    TRY(take_stock(copying, err));
    copying->missing_before = copying->missing;
    bool has_work = copying->tasks.size > 0 || lacks_a_manifest(copying);
    size_t rounds_left = session_copies_wanted(copying->session) + FAILED_ROUNDS_MAX;
    for (size_t failed = 0; has_work && failed < FAILED_ROUNDS_MAX && rounds_left-- > 0;) {
        bool has_trouble;
        TRY(run_tasks(copying, &has_trouble, err));
        failed += has_trouble;
        TRY(take_stock(copying, err));
        has_work = copying->tasks.size > 0;
    }
    return STATUS_OK;
}

static void report_outcome(const struct copying *copying)
{
    const char *trouble = copying->trouble.message;
    uint64_t step = copying->manifest->step;
    if (copying->missing > 0) {
        log_warning("%s/step-%" PRIu64 " lacks %zu %s, so a lost disk may lose it: %s; the next "
                    "save tries again",
                    copying->dir, step, copying->missing, copying->missing == 1 ? "copy" : "copies",
                    trouble[0] != '\0' ? trouble : "files have gone meanwhile");
    } else if (trouble[0] != '\0') {
        log_warning("%s/step-%" PRIu64 " has its copies, but not all where they belong: %s",
                    copying->dir, step, trouble);
    } else if (copying->is_committed && copying->missing_before > 0) {
        log_info("%s/step-%" PRIu64 " has all its copies now", copying->dir, step);
    }
}

/* A job file may be shared by clusters of several sizes, so this is no error. */
static void note_too_few_disks(struct session *session, size_t disks)
{
    if (session->copies.wanted > disks && !session->copies.has_told_of_disks) {
        session->copies.has_told_of_disks = true;
        log_warning("checkpoint.copies is %" PRIu64
                    ", but the job has only %zu disk%s to keep them",
                    session->copies.wanted, disks, disks == 1 ? "" : "s");
    }
}

static enum status copy_checkpoint(struct session *session, const struct manifest *manifest,
                                   size_t depth, bool is_committed, bool *is_complete,
                                   struct error *err)
{
    struct copying copying = {
        .session = session, .manifest = manifest, .depth = depth, .is_committed = is_committed};
    name_directory(session, depth, copying.dir, sizeof copying.dir);
    enum status status = make_copies(&copying, err);
    *is_complete = status == STATUS_OK && copying.missing == 0;
    if (status == STATUS_OK) {
        report_outcome(&copying);
    }
    if (status == STATUS_OK && !is_committed) {
        session->copies.has_one_disk = copy_map_is_one_disk(&copying.survey.map);
    }
    if (*is_complete) {
        note_too_few_disks(session, copy_map_count(&copying.survey.map, 0));
    }
    copy_survey_fini(&copying.survey);
    buffer_fini(&copying.tasks);
    return status;
}

static bool is_embedded(const struct session *session)
{
    return link_address(session->link, 0) == NULL;
}

enum status session_copy_save(struct session *session, const struct manifest *manifest,
                              bool *is_complete, struct error *err)
{
    if (session->link->servers == 1) {
        *is_complete = session->copies.has_one_disk = true;
        note_too_few_disks(session, 1);
        return STATUS_OK;
    }
    enum status status = copy_checkpoint(session, manifest, 0, false, is_complete, err);
    if (status != STATUS_CORRUPT) {
        return status;
    }
    /* If its server has come back empty, the job must roll back rather than save again. */
    struct error loss = *err;
    TRY(session_state(session, &(struct job_state){0}, err));
    return FAIL(err, STATUS_IO, "%s", loss.message);
}

/* A checkpoint that is beyond repair is for `checkpoints list` to show, and for a load to name. */
static enum status restore(struct session *session, const struct manifest *manifest, size_t depth,
                           struct error *err)
{
    bool is_complete;
    enum status status = copy_checkpoint(session, manifest, depth, true, &is_complete, err);
    return status == STATUS_CORRUPT ? STATUS_OK : status;
}

enum status session_restore_checkpoint(struct session *session, const struct manifest *manifest,
                                       struct error *err)
{
    return is_embedded(session) ? STATUS_OK : restore(session, manifest, 0, err);
}

static enum status restore_step(struct session *session, const char *dir, size_t depth,
                                uint64_t step, struct error *err)
{
    struct manifest manifest = {0};
    enum status status = session_read_manifest(session, dir, step, &manifest, err);
    if (status == STATUS_OK) {
        status = restore(session, &manifest, depth, err);
    } else if (status == STATUS_END || status == STATUS_CORRUPT || status == STATUS_INVALID) {
        status = STATUS_OK;
    }
    manifest_fini(&manifest);
    return status;
}

/* A server that has missed some saves may still hold one that the others have pruned. */
static enum status restore_folder(struct session *session, const struct manifest *newest,
                                  size_t depth, size_t *count, struct error *err)
{
    char dir[DIR_BYTES + DEPTH_MAX * sizeof PREVIOUS_NAME];
    name_directory(session, depth, dir, sizeof dir);
    struct buffer steps = {0};
    enum status status = session_list(session, dir, &steps, err);
    *count = steps.size / sizeof(uint64_t);
    uint64_t counted = 0;
    for (size_t i = *count; status == STATUS_OK && i-- > 0;) {
        uint64_t step = integer_at(buffer_bytes(&steps), i);
        counted += step <= newest->step;
        bool is_kept = step <= newest->step &&
                       (session->keep == 0 || counted <= session->keep ||
                        step == newest->validation.best_step || step == session->spared_step);
        if (depth > 0 || is_kept) {
            status = restore_step(session, dir, depth, step, err);
        }
    }
    buffer_fini(&steps);
    return status == STATUS_INVALID && depth > 0 ? STATUS_OK : status;
}

enum status session_restore_all(struct session *session, const struct manifest *newest,
                                struct error *err)
{
    /* One disk needs looking at once: servers that the job has left may have had some shares. */
    if (is_embedded(session) || (session->copies.has_one_disk && session->copies.has_restored)) {
        return STATUS_OK;
    }
    size_t count = 1;
    for (size_t depth = 0; depth <= DEPTH_MAX && count > 0; depth++) {
        TRY(restore_folder(session, newest, depth, &count, err));
    }
    session->copies.has_restored = true;
    return STATUS_OK;
}
