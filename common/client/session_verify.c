#include "common/client/session_verify.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/client/session_catalog.h"

#include <stdio.h>
#include <stdlib.h>

struct reported_fault {
    struct file_fault file;
    size_t server;
    size_t text_at; /* In `texts`. */
};

struct verification {
    struct copy_survey *survey;
    struct buffer tasks, faults, texts;
    size_t copies[SERVERS_MAX]; /* That are read, of each share. */
    bool has_spare_copies;      /* Without any, damage cannot be mended, and is not marked. */
};

/* A share that nobody has is looked for all the same, so that its files are named. */
static bool assign_copies(struct verification *verification)
{
    const struct copy_survey *survey = verification->survey;
    const struct copy_source *sources = (const struct copy_source *)survey->sources.data;
    for (size_t i = 0; i < survey->sources.size / sizeof *sources; i++) {
        struct copy_task task = {sources[i].share, sources[i].server};
        buffer_append(&verification->tasks, &task, sizeof task);
        verification->has_spare_copies |= ++verification->copies[task.share] > 1;
    }
    for (size_t share = 0; share < survey->map.shares; share++) {
        if (verification->copies[share] == 0) {
            struct copy_task task = {share, copy_map_home(&survey->map, share)};
            buffer_append(&verification->tasks, &task, sizeof task);
            verification->copies[share] = 1;
        }
    }
    return !verification->tasks.failed;
}

static enum status note_faults(struct verification *verification, size_t server,
                               const struct message *reply, struct error *err)
{
    struct bytes faults = reply->verify_reply.faults;
    struct reported_fault fault = {.server = server};
    const char *text = NULL;
    for (size_t at = 0; at + sizeof fault.file <= faults.size; at += sizeof fault.file) {
        memcpy(&fault.file, (const uint8_t *)faults.data + at, sizeof fault.file);
        text = texts_next(reply->verify_reply.damage, text);
        if (text == NULL || fault.file.share >= verification->survey->map.shares) {
            return FAIL(err, STATUS_PROTOCOL, "a server's list of damaged files is malformed");
        }
        fault.text_at = verification->texts.size;
        buffer_append(&verification->texts, text, strlen(text) + 1);
        buffer_append(&verification->faults, &fault, sizeof fault);
    }
    return verification->texts.failed || verification->faults.failed ? FAIL_NO_MEMORY(err)
                                                                     : STATUS_OK;
}

static bool has_any_copy(const struct copy_map *map, size_t server)
{
    bool has = false;
    for (size_t share = 0; share < map->shares; share++) {
        has |= copy_map_at(map, server, share)->state != COPY_ABSENT;
    }
    return has;
}

static enum status gather_faults(struct verification *verification, struct error *err)
{
    struct copy_survey *survey = verification->survey;
    struct session *session = survey->session;
    const struct copy_map *map = &survey->map;
    if (!assign_copies(verification)) {
        return FAIL_NO_MEMORY(err);
    }
    struct message request = {.type = MESSAGE_VERIFY,
                              .catalog.verify = {.manifest = buffer_bytes(&survey->outline),
                                                 .tasks = buffer_bytes(&verification->tasks),
                                                 .marks_damage = verification->has_spare_copies}};
    TRY(session_ask_about(session, &request, survey->dir, err));
    for (size_t i = 0; i < session->call->reply_count; i++) {
        TRY(note_faults(verification, i, session->call->replies[i], err));
    }
    /* A peer is a link of its own, on which it is number 0. */
    struct copy_task *tasks = (struct copy_task *)verification->tasks.data;
    for (size_t server = map->job_servers; server < map->servers; server++) {
        if (!has_any_copy(map, server)) {
            continue;
        }
        struct buffer own = {0};
        for (size_t i = 0; i < verification->tasks.size / sizeof *tasks; i++) {
            if (tasks[i].server == server) {
                buffer_append(&own, &(struct copy_task){tasks[i].share, 0}, sizeof *tasks);
            }
        }
        request.catalog.verify.tasks = buffer_bytes(&own);
        const struct message *reply;
        enum status status = own.failed
                                 ? FAIL_NO_MEMORY(err)
                                 : peer_set_call(&survey->former, server, &request, &reply, err);
        buffer_fini(&own);
        TRY(status);
        TRY(note_faults(verification, server, reply, err));
    }
    return STATUS_OK;
}

/* By file. A damaged copy comes before a missing one, since it says more. */
static int compare_faults(const void *a, const void *b)
{
    const struct reported_fault *one = a;
    const struct reported_fault *other = b;
    const uint64_t left[] = {one->file.share, one->file.table, one->file.index,
                             one->file.is_missing, one->server};
    const uint64_t right[] = {other->file.share, other->file.table, other->file.index,
                              other->file.is_missing, other->server};
    size_t i = 0;
    while (i + 1 < COUNT_OF(left) && left[i] == right[i]) {
        i++;
    }
    return (left[i] > right[i]) - (left[i] < right[i]);
}

static bool are_of_one_file(const struct file_fault *one, const struct file_fault *other)
{
    return one->share == other->share && one->table == other->table && one->index == other->index;
}

static void downgrade_copy(struct copy_map *map, const struct reported_fault *fault)
{
    uint64_t identity = copy_map_at(map, fault->server, fault->file.share)->identity;
    for (size_t server = 0; server < map->servers; server++) {
        struct share_copy *copy = copy_map_at(map, server, fault->file.share);
        if (copy->identity == identity && copy->state == COPY_WHOLE) {
            copy->state = COPY_DAMAGED;
        }
    }
}

/* `faults` are all those of one file. */
static void judge_file(struct verification *verification, const struct reported_fault *faults,
                       size_t count, struct verify_result *verdict)
{
    bool is_lost = count >= verification->copies[faults->file.share];
    for (size_t i = 0; i < count; i++) {
        downgrade_copy(&verification->survey->map, &faults[i]);
        const char *address = copy_survey_address(verification->survey, faults[i].server);
        const char *text = (const char *)verification->texts.data + faults[i].text_at;
        struct error line;
        error_set(&line, "%s", text[0] != '\0' ? text : "more files are missing or damaged");
        if (address != NULL) {
            error_prefix(&line, "server %s", address);
        }
        text_make_printable(line.message);
        if (is_lost && !verdict->has_loss) {
            verdict->has_loss = true;
            verdict->first_loss = line;
        }
        if (text[0] != '\0' && (!faults[i].file.is_missing || (is_lost && i == 0))) {
            buffer_printf(&verdict->damage, "%s%s\n", line.message,
                          is_lost ? "" : "; another copy is whole");
        }
    }
}

enum status session_verify_copies(struct copy_survey *survey, struct verify_result *verdict,
                                  struct error *err)
{
    struct verification verification = {.survey = survey};
    enum status status = gather_faults(&verification, err);
    struct reported_fault *faults = (struct reported_fault *)verification.faults.data;
    size_t count = status == STATUS_OK ? verification.faults.size / sizeof *faults : 0;
    if (count > 0) {
        qsort(faults, count, sizeof *faults, compare_faults);
    }
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && are_of_one_file(&faults[first].file, &faults[end].file)) {
            end++;
        }
        judge_file(&verification, &faults[first], end - first, verdict);
    }
    buffer_fini(&verification.tasks);
    buffer_fini(&verification.faults);
    buffer_fini(&verification.texts);
    return verdict->damage.failed ? FAIL_NO_MEMORY(err) : status;
}

enum status session_verify(struct session *session, const char *dir,
                           const struct manifest *manifest, struct error *err)
{
    struct copy_survey survey = {0};
    struct verify_result verdict = {0};
    enum status status = copy_survey_take(&survey, session, dir, manifest, err);
    if (status == STATUS_OK) {
        status = session_verify_copies(&survey, &verdict, err);
    }
    const char *damage = buffer_text(&verdict.damage);
    if (status == STATUS_OK && verdict.has_loss) {
        status = FAIL(err, STATUS_CORRUPT, "%s", verdict.first_loss.message);
    } else if (status == STATUS_OK && damage[0] != '\0') {
        log_warning("%.*s", (int)strcspn(damage, "\n"), damage);
    }
    buffer_fini(&verdict.damage);
    copy_survey_fini(&survey);
    return status;
}
