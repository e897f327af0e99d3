/* trainer checkpoints list|verify|prune. It joins no job, and each server works on its own disk. */
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/client/session_catalog.h"
#include "trainer/cli/checkpoint_facts.h"
#include "trainer/cli/subcommands.h"
#include "trainer/model/checkpoint_selector.h"
#include "trainer/store/store.h"

#include <stdio.h>

enum {
    /* The servers of a live job each remove an old checkpoint at about the same time. */
    REMOVAL_WAIT_MS = 2000,
    REMOVAL_POLL_MS = 50
};

struct survey {
    const struct invocation *invocation;
    struct store store;
    const char *dir;
    bool verifies;
    struct buffer steps;
    uint64_t best_step;
    size_t shown, damaged;
    struct error first_damage;
};

/* What is known of one checkpoint. */
struct finding {
    uint64_t step;
    struct manifest manifest; /* Zeroed unless some server has a whole one. */
    size_t copies;            /* The servers that have a manifest. */
    struct buffer damage;     /* A line for each file. */
};

static void add_damage(const struct survey *survey, struct finding *finding, size_t server,
                       struct bytes text)
{
    char cause[ERROR_MESSAGE_BYTES];
    snprintf(cause, sizeof cause, "%.*s", (int)MIN_OF(text.size, sizeof cause),
             (const char *)text.data);
    text_make_printable(cause);
    if (survey->store.is_remote) {
        buffer_printf(&finding->damage,
                      "server %s: ", survey->invocation->job.cluster.pservers.items[server]);
    }
    buffer_printf(&finding->damage, "%s\n", cause);
}

/* STATUS_END if no server has the checkpoint. */
static enum status read_manifests(struct survey *survey, struct finding *finding, struct error *err)
{
    struct session *session = &survey->store.session;
    enum status status =
        session_read_manifest(session, survey->dir, finding->step, &finding->manifest, err);
    if (status != STATUS_OK && status != STATUS_CORRUPT) {
        return status;
    }
    for (size_t i = 0; i < session->call->reply_count; i++) {
        const struct message *reply = session->call->replies[i];
        const char *damage = reply->manifest_reply.damage;
        finding->copies += reply->manifest_reply.manifest.size > 0 || damage[0] != '\0';
        if (damage[0] != '\0') {
            add_damage(survey, finding, i, (struct bytes){damage, strlen(damage)});
        }
    }
    return STATUS_OK;
}

static enum status verify_files(struct survey *survey, struct finding *finding, struct error *err)
{
    struct session *session = &survey->store.session;
    struct message verify = {
        .type = MESSAGE_VERIFY,
        .catalog.verify = {buffer_bytes(&finding->manifest.encoded), .lists_damage = true}};
    TRY(session_ask_about(session, &verify, survey->dir, err));
    for (size_t i = 0; i < session->call->reply_count; i++) {
        struct bytes list = session->call->replies[i]->verify_reply.damage;
        for (size_t at = 0, size; at < list.size; at += size + 1) {
            const char *cause = (const char *)list.data + at;
            size = strnlen(cause, list.size - at);
            add_damage(survey, finding, i, (struct bytes){cause, size});
        }
    }
    return STATUS_OK;
}

static void finding_fini(struct finding *finding)
{
    manifest_fini(&finding->manifest);
    buffer_fini(&finding->damage);
}

/* What looks like damage may be a live job's work: STATUS_END if it has removed the checkpoint
 * meanwhile, and STATUS_AGAIN if it has saved the step again. */
static enum status check_still_there(struct survey *survey, const struct finding *before,
                                     struct error *err)
{
    for (uint64_t waited_ms = 0;; waited_ms += REMOVAL_POLL_MS) {
        struct finding now = {.step = before->step};
        enum status status = read_manifests(survey, &now, err);
        if (status == STATUS_OK && now.manifest.save_id != before->manifest.save_id) {
            status = FAIL(err, STATUS_AGAIN, "it has been saved again");
        }
        finding_fini(&now);
        if (status != STATUS_OK || now.copies == survey->store.link->servers ||
            waited_ms >= REMOVAL_WAIT_MS) {
            return status;
        }
        clock_sleep_ms(REMOVAL_POLL_MS);
    }
}

static enum status examine(struct survey *survey, struct finding *finding, struct error *err)
{
    if (*survey->invocation->stop) {
        return FAIL(err, STATUS_CANCELLED, "interrupted");
    }
    TRY(read_manifests(survey, finding, err));
    if (survey->verifies && finding->manifest.shards > 0) {
        TRY(verify_files(survey, finding, err));
        if (finding->damage.size > 0) {
            TRY(check_still_there(survey, finding, err));
        }
    }
    return finding->damage.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

static bool is_best(const struct survey *survey, uint64_t step)
{
    return step != 0 && step == survey->best_step;
}

static void print_event(const struct survey *survey, const struct finding *finding)
{
    json_t *event =
        JSON_MEMBERS({"event", json_text("checkpoint")}, {"step", json_count(finding->step)},
                     {"best", json_boolean(is_best(survey, finding->step))});
    if (survey->verifies) {
        json_put(&event, "ok", json_boolean(finding->damage.size == 0));
    }
    if (finding->damage.size > 0) {
        finding->damage.data[finding->damage.size - 1] = '\0';
        json_put(&event, "error", json_text(buffer_text(&finding->damage)));
    }
    if (finding->manifest.shards > 0) {
        json_merge(&event, facts_json(&finding->manifest));
    }
    json_print(event);
}

static void print_line(const struct survey *survey, const struct finding *finding)
{
    const struct manifest *manifest = &finding->manifest;
    if (survey->shown == 0) {
        printf("%10s  %-20s  %12s  %10s  %s\n", "step", "saved", "rows", "size", "kind");
    }
    printf("%10" PRIu64 "  ", finding->step);
    if (manifest->shards == 0) {
        printf("%-20s  %12s  %10s  unknown", "-", "-", "-");
    } else {
        printf("%-20s  %12" PRIu64 "  %10s  ", facts_time(manifest).text,
               manifest_lookup_rows(manifest), text_size(manifest_own_bytes(manifest)).text);
        if (manifest_base_count(manifest) > 0) {
            printf("incremental on %" PRIu64, manifest_full_step(manifest));
        } else {
            printf("full");
        }
    }
    const char *verdict = survey->verifies ? ", whole" : "";
    printf("%s%s%s\n%s", is_best(survey, finding->step) ? ", best" : "",
           manifest->finished ? ", finished" : "", finding->damage.size > 0 ? ", DAMAGED" : verdict,
           buffer_text(&finding->damage));
    fflush(stdout);
}

static enum status show_step(struct survey *survey, uint64_t step, struct error *err)
{
    enum status status;
    do {
        struct finding finding = {.step = step};
        status = examine(survey, &finding, err);
        const char *damage = buffer_text(&finding.damage);
        if (status == STATUS_OK && finding.damage.size > 0 && survey->damaged++ == 0) {
            error_set(&survey->first_damage, "%.*s", (int)strcspn(damage, "\n"), damage);
        }
        if (status == STATUS_OK) {
            (survey->invocation->json ? print_event : print_line)(survey, &finding);
            survey->shown++;
        }
        finding_fini(&finding);
    } while (status == STATUS_AGAIN);
    return status == STATUS_END ? STATUS_OK : status;
}

/* Shows those that --checkpoint picks. Unlike `eval`, it never falls back to another. */
static enum status show_chosen(struct survey *survey, struct checkpoint_selector selector,
                               struct error *err)
{
    struct session *session = &survey->store.session;
    enum status status = checkpoint_find_best(session, survey->dir, &survey->best_step, err);
    if (status != STATUS_END && status != STATUS_CORRUPT) {
        TRY(status);
    }
    TRY(session_list(session, survey->dir, &survey->steps, err));
    size_t count = survey->steps.size / sizeof(uint64_t);
    for (size_t i = 0; i < count; i++) {
        uint64_t step = integer_at(buffer_bytes(&survey->steps), i);
        if (selector.kind == CHOOSE_DEFAULT || (selector.kind == CHOOSE_LATEST && i + 1 == count) ||
            (selector.kind == CHOOSE_BEST && is_best(survey, step)) ||
            (selector.kind == CHOOSE_STEP && step == selector.step)) {
            TRY(show_step(survey, step, err));
        }
    }
    return STATUS_OK;
}

static enum status show(struct survey *survey, struct error *err)
{
    struct checkpoint_selector selector;
    TRY(flag_selector(survey->invocation, &selector, err));
    /* A live job may remove all that was listed before any is read. */
    uint64_t newest = UINT64_MAX;
    for (uint64_t before = 0; survey->shown == 0 && newest != before;) {
        TRY(show_chosen(survey, selector, err));
        size_t count = survey->steps.size / sizeof(uint64_t);
        before = newest;
        newest = count == 0 ? before : integer_at(buffer_bytes(&survey->steps), count - 1);
        newest = selector.kind == CHOOSE_STEP ? before : newest;
    }
    if (survey->shown == 0 && selector.kind != CHOOSE_DEFAULT) {
        return FAIL(err, STATUS_INVALID, "there is no checkpoint '%s' in %s",
                    survey->invocation->checkpoint, survey->dir);
    }
    if (survey->shown == 0 && survey->verifies) {
        return FAIL(err, STATUS_INVALID, "there is no checkpoint in %s", survey->dir);
    }
    if (survey->shown == 0) {
        log_info("there is no checkpoint in %s", survey->dir);
    }
    if (survey->verifies && survey->damaged > 0) {
        return FAIL(err, STATUS_CORRUPT, "%zu of %zu checkpoints are damaged: %.900s",
                    survey->damaged, survey->shown, survey->first_damage.message);
    }
    return STATUS_OK;
}

enum status command_checkpoints(struct invocation *invocation, struct error *err)
{
    static const struct parameters no_parameters;
    const struct job *job = &invocation->job;
    const char *action = invocation->operand == NULL ? "" : invocation->operand;
    bool prunes = strcmp(action, "prune") == 0;
    struct survey survey = {.invocation = invocation, .verifies = strcmp(action, "verify") == 0};
    if (!prunes && !survey.verifies && strcmp(action, "list") != 0) {
        return FAIL(err, STATUS_INVALID, "say what to do: trainer checkpoints list|verify|prune");
    }
    if (prunes && invocation->checkpoint != NULL) {
        return FAIL(err, STATUS_INVALID, "prune takes no --checkpoint; it goes by checkpoint.keep");
    }
    if (job->checkpoint.dir.local == NULL) {
        return FAIL(err, STATUS_INVALID, "%s has no checkpoint.dir", job->path);
    }
    enum status status = store_open(&survey.store, job, &no_parameters, err);
    if (status == STATUS_OK) {
        survey.store.session.stop = invocation->stop;
        survey.dir = store_path(&survey.store, &job->checkpoint.dir);
        status = prunes ? prune_checkpoints(invocation, &survey.store.session, survey.dir, err)
                        : show(&survey, err);
    }
    store_close(&survey.store);
    buffer_fini(&survey.steps);
    return status;
}
