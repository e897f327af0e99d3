/* trainer checkpoints list|verify|prune. It joins no job, and each server works on its own disk. */
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/client/session_catalog.h"
#include "common/client/session_copies.h"
#include "common/client/session_verify.h"
#include "common/wire/endpoint.h"
#include "trainer/cli/checkpoint_facts.h"
#include "trainer/cli/prune.h"
#include "trainer/cli/subcommands.h"
#include "trainer/model/checkpoint_selector.h"
#include "trainer/store/store.h"

#include <stdio.h>

enum {
    /* The servers of a live job each remove an old checkpoint at about the same time. */
    REMOVAL_WAIT_MS = 2000,
    REMOVAL_POLL_MS = 50
};

struct listing {
    const struct invocation *invocation;
    struct store store;
    const char *dir;
    bool verifies;
    struct buffer steps;
    uint64_t best_step;
    size_t shown, damaged, short_of_copies;
    uint64_t waited_ms;
    struct error first_damage;
};

/* What is known of one checkpoint. */
struct finding {
    uint64_t step;
    struct manifest manifest; /* Zeroed unless some server has a whole one. */
    size_t manifests;         /* The servers that have one. */
    struct buffer damage;     /* A line for each file. */
    bool is_lost;             /* No copy makes up for some of that. */
    size_t copies; /* The disks that have a share whole, for the share with the fewest. */
    size_t missing_copies;
    struct buffer shortage; /* A line for each share that lacks any. */
};

static void add_damage(const struct listing *listing, struct finding *finding, size_t server,
                       struct bytes text)
{
    char cause[ERROR_MESSAGE_BYTES];
    snprintf(cause, sizeof cause, "%.*s", (int)MIN_OF(text.size, sizeof cause),
             (const char *)text.data);
    text_make_printable(cause);
    if (listing->store.is_remote) {
        buffer_printf(&finding->damage,
                      "server %s: ", listing->invocation->job.cluster.pservers.items[server]);
    }
    buffer_printf(&finding->damage, "%s\n", cause);
}

/* STATUS_END if no server has the checkpoint. */
static enum status read_manifests(struct listing *listing, struct finding *finding,
                                  struct error *err)
{
    struct session *session = &listing->store.session;
    enum status status =
        session_read_manifest(session, listing->dir, finding->step, &finding->manifest, err);
    if (status != STATUS_OK && status != STATUS_CORRUPT) {
        return status;
    }
    for (size_t i = 0; i < session->call->reply_count; i++) {
        const struct message *reply = session->call->replies[i];
        const char *damage = reply->manifest_reply.damage;
        finding->manifests += reply->manifest_reply.manifest.size > 0 || damage[0] != '\0';
        if (damage[0] != '\0') {
            add_damage(listing, finding, i, (struct bytes){damage, strlen(damage)});
        }
    }
    return STATUS_OK;
}

static void describe_shortage(const struct copy_survey *survey, size_t share, size_t missing,
                              struct buffer *out)
{
    const struct copy_map *map = &survey->map;
    size_t count = copy_map_count(map, share);
    if (share == map->shares) {
        buffer_printf(out, "the manifest");
    } else {
        buffer_printf(out, "share %zu", share);
    }
    buffer_printf(out, " has %zu of %zu copies", count, count + missing);
    const char *separator = "; it is on ";
    for (size_t server = 0; server < map->servers; server++) {
        if (copy_map_at(map, server, share)->state == COPY_WHOLE) {
            char address[sizeof(struct endpoint)];
            TEXT_COPY(address, copy_survey_address(survey, server));
            text_make_printable(address);
            buffer_printf(out, "%s%s%s", separator, address,
                          server < map->job_servers ? "" : " (not in cluster.pservers)");
            separator = ", ";
        }
    }
    buffer_printf(out, "\n");
}

static void count_copies(const struct listing *listing, const struct copy_survey *survey,
                         struct finding *finding)
{
    const struct copy_map *map = &survey->map;
    size_t wanted = session_copies_wanted(&listing->store.session);
    finding->copies = SIZE_MAX;
    for (size_t share = 0; share <= map->shares; share++) {
        size_t missing = copy_map_missing(map, share, wanted);
        finding->copies = MIN_OF(finding->copies, copy_map_count(map, share));
        finding->missing_copies += missing;
        if (copy_map_may_read(map, share) && missing > 0) {
            describe_shortage(survey, share, missing, &finding->shortage);
        } else if (!copy_map_may_read(map, share) && share < map->shares && !listing->verifies) {
            buffer_printf(&finding->damage, "share %zu has no whole copy\n", share);
            finding->is_lost = true;
        }
    }
}

static enum status examine_copies(struct listing *listing, struct finding *finding,
                                  struct error *err)
{
    struct copy_survey survey = {0};
    enum status status =
        copy_survey_take(&survey, &listing->store.session, listing->dir, &finding->manifest, err);
    if (status == STATUS_OK && listing->verifies) {
        struct verify_result verdict = {.damage = finding->damage};
        status = session_verify_copies(&survey, &verdict, err);
        finding->damage = verdict.damage;
        finding->is_lost = verdict.has_loss;
    }
    if (status == STATUS_OK) {
        count_copies(listing, &survey, finding);
    }
    copy_survey_fini(&survey);
    return status;
}

static void finding_fini(struct finding *finding)
{
    manifest_fini(&finding->manifest);
    buffer_fini(&finding->damage);
    buffer_fini(&finding->shortage);
}

/* What looks like damage may be a live job's work: STATUS_END if it has removed the checkpoint
 * meanwhile, and STATUS_AGAIN if it has saved the step again, or further. */
static enum status check_still_there(struct listing *listing, const struct finding *before,
                                     struct error *err)
{
    for (;; listing->waited_ms += REMOVAL_POLL_MS) {
        struct finding now = {.step = before->step};
        enum status status = read_manifests(listing, &now, err);
        if (status == STATUS_OK && (now.manifest.save_id != before->manifest.save_id ||
                                    now.manifests > before->manifests)) {
            status = FAIL(err, STATUS_AGAIN, "it has been saved again");
        }
        finding_fini(&now);
        if (status != STATUS_OK || now.manifests == listing->store.link->servers ||
            listing->waited_ms >= REMOVAL_WAIT_MS) {
            return status;
        }
        clock_sleep_ms(REMOVAL_POLL_MS);
    }
}

static enum status examine(struct listing *listing, struct finding *finding, struct error *err)
{
    if (*listing->invocation->stop) {
        return FAIL(err, STATUS_CANCELLED, "interrupted");
    }
    TRY(read_manifests(listing, finding, err));
    finding->is_lost = finding->manifest.shards == 0;
    if (finding->manifest.shards > 0) {
        TRY(examine_copies(listing, finding, err));
        if (finding->damage.size > 0 || finding->missing_copies > 0) {
            TRY(check_still_there(listing, finding, err));
        }
    }
    return finding->damage.failed || finding->shortage.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

static bool is_best(const struct listing *listing, uint64_t step)
{
    return step != 0 && step == listing->best_step;
}

static void print_event(const struct listing *listing, const struct finding *finding)
{
    json_t *event =
        JSON_MEMBERS({"event", json_text("checkpoint")}, {"step", json_count(finding->step)},
                     {"best", json_boolean(is_best(listing, finding->step))});
    if (listing->verifies) {
        json_put(&event, "ok", json_boolean(finding->damage.size == 0));
    }
    if (finding->damage.size > 0) {
        finding->damage.data[finding->damage.size - 1] = '\0';
        json_put(&event, "error", json_text(buffer_text(&finding->damage)));
    }
    if (finding->manifest.shards > 0) {
        json_put(&event, "copies", json_count(finding->copies));
        json_put(&event, "missing_copies", json_count(finding->missing_copies));
        json_merge(&event, facts_json(&finding->manifest));
    }
    json_print(event);
}

static void print_line(const struct listing *listing, const struct finding *finding)
{
    const struct manifest *manifest = &finding->manifest;
    if (listing->shown == 0) {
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
    printf("%s%s", is_best(listing, finding->step) ? ", best" : "",
           manifest->finished ? ", finished" : "");
    if (finding->shortage.size > 0 && !finding->is_lost) {
        printf(", %zu %s MISSING", finding->missing_copies,
               finding->missing_copies == 1 ? "COPY" : "COPIES");
    } else if (finding->copies > 1) {
        printf(", %zu copies", finding->copies);
    }
    const char *verdict = listing->verifies ? ", whole" : "";
    printf("%s\n%s%s", finding->damage.size > 0 ? ", DAMAGED" : verdict,
           buffer_text(&finding->damage), buffer_text(&finding->shortage));
    fflush(stdout);
}

static enum status show_step(struct listing *listing, uint64_t step, struct error *err)
{
    enum status status;
    do {
        struct finding finding = {.step = step};
        status = examine(listing, &finding, err);
        const char *damage = buffer_text(&finding.damage);
        if (status == STATUS_OK && finding.damage.size > 0 && listing->damaged++ == 0) {
            error_set(&listing->first_damage, "%.*s", (int)strcspn(damage, "\n"), damage);
        }
        if (status == STATUS_OK) {
            (listing->invocation->json ? print_event : print_line)(listing, &finding);
            listing->shown++;
            listing->short_of_copies += finding.missing_copies > 0 && !finding.is_lost;
        }
        finding_fini(&finding);
    } while (status == STATUS_AGAIN);
    return status == STATUS_END ? STATUS_OK : status;
}

/* Shows those that --checkpoint picks. Unlike `eval`, it never falls back to another. */
static enum status show_chosen(struct listing *listing, struct checkpoint_selector selector,
                               struct error *err)
{
    struct session *session = &listing->store.session;
    enum status status = checkpoint_find_best(session, listing->dir, &listing->best_step, err);
    if (status != STATUS_END && status != STATUS_CORRUPT) {
        TRY(status);
    }
    TRY(session_list(session, listing->dir, &listing->steps, err));
    size_t count = listing->steps.size / sizeof(uint64_t);
    for (size_t i = 0; i < count; i++) {
        uint64_t step = integer_at(buffer_bytes(&listing->steps), i);
        if (selector.kind == CHOOSE_DEFAULT || (selector.kind == CHOOSE_LATEST && i + 1 == count) ||
            (selector.kind == CHOOSE_BEST && is_best(listing, step)) ||
            (selector.kind == CHOOSE_STEP && step == selector.step)) {
            TRY(show_step(listing, step, err));
        }
    }
    return STATUS_OK;
}

static enum status show(struct listing *listing, struct error *err)
{
    struct checkpoint_selector selector;
    TRY(flag_selector(listing->invocation, &selector, err));
    /* A live job may remove all that was listed before any is read. */
    uint64_t newest = UINT64_MAX;
    for (uint64_t before = 0; listing->shown == 0 && newest != before;) {
        TRY(show_chosen(listing, selector, err));
        size_t count = listing->steps.size / sizeof(uint64_t);
        before = newest;
        newest = count == 0 ? before : integer_at(buffer_bytes(&listing->steps), count - 1);
        newest = selector.kind == CHOOSE_STEP ? before : newest;
    }
    if (listing->shown == 0 && selector.kind != CHOOSE_DEFAULT) {
        return FAIL(err, STATUS_INVALID, "there is no checkpoint '%s' in %s",
                    listing->invocation->checkpoint, listing->dir);
    }
    if (listing->shown == 0 && listing->verifies) {
        return FAIL(err, STATUS_INVALID, "there is no checkpoint in %s", listing->dir);
    }
    if (listing->shown == 0) {
        log_info("there is no checkpoint in %s", listing->dir);
    }
    if (listing->short_of_copies > 0) {
        log_warning("%zu of %zu checkpoints lack copies. The job's next save restores them, and so "
                    "does running a finished job again",
                    listing->short_of_copies, listing->shown);
    }
    if (listing->verifies && listing->damaged > 0) {
        return FAIL(err, STATUS_CORRUPT, "%zu of %zu checkpoints are damaged: %.900s",
                    listing->damaged, listing->shown, listing->first_damage.message);
    }
    return STATUS_OK;
}

enum status command_checkpoints(struct invocation *invocation, struct error *err)
{
    static const struct parameters no_parameters;
    const struct job *job = &invocation->job;
    const char *action = invocation->operand == NULL ? "" : invocation->operand;
    bool prunes = strcmp(action, "prune") == 0;
    struct listing listing = {.invocation = invocation, .verifies = strcmp(action, "verify") == 0};
    if (!prunes && !listing.verifies && strcmp(action, "list") != 0) {
        return FAIL(err, STATUS_INVALID, "say what to do: trainer checkpoints list|verify|prune");
    }
    if (prunes && invocation->checkpoint != NULL) {
        return FAIL(err, STATUS_INVALID, "prune takes no --checkpoint; it goes by checkpoint.keep");
    }
    if (job->checkpoint.dir.local == NULL) {
        return FAIL(err, STATUS_INVALID, "%s has no checkpoint.dir", job->path);
    }
    enum status status = store_open(&listing.store, job, &no_parameters, err);
    if (status == STATUS_OK) {
        listing.store.session.stop = invocation->stop;
        listing.dir = store_path(&listing.store, &job->checkpoint.dir);
        status = prunes ? prune_checkpoints(invocation, &listing.store.session, listing.dir, err)
                        : show(&listing, err);
    }
    store_close(&listing.store);
    buffer_fini(&listing.steps);
    return status;
}
