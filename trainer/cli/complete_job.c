#include "trainer/cli/complete_job.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/systemd.h"
#include "common/client/session_catalog.h"
#include "trainer/cli/launcher.h"
#include "trainer/cli/subcommands.h"
#include "trainer/cli/written_key.h"
#include "trainer/data/infer/defaults.h"
#include "trainer/data/infer/roles.h"
#include "trainer/data/watch/watcher.h"
#include "trainer/job/stored.h"
#include "trainer/model/stored_settings.h"
#include "trainer/run/warm_start.h"
#include "trainer/store/store.h"

enum {
    POLL_MS = 100
};

struct restoring {
    struct invocation *invocation;
    bool is_source;   /* The checkpoint is that of init_from. */
    bool is_replaced; /* Under --fresh: the directory's run is not this command's to go on with. */
    bool takes_roles;
    bool checks_fit; /* Training checks that for itself. */
    bool decides;    /* A command that only reads a model needs no defaults, and logs none. */
};

static enum status infer_roles(const struct restoring *restoring, struct error *err)
{
    struct job *job = &restoring->invocation->job;
    bool lists_inputs = !roles_are_open(job);
    TRY(roles_infer(job, err));
    if (lists_inputs && restoring->decides && restoring->is_source) {
        TRY(roles_find_lists(job, err));
    }
    return STATUS_OK;
}

static enum status restore(void *context, const struct manifest *manifest, struct error *err)
{
    struct restoring *restoring = context;
    struct invocation *invocation = restoring->invocation;
    struct job *job = &invocation->job;
    /* What bad input left of a first run binds nobody who has mended that input. */
    if (manifest->cause == SAVE_PROVISIONAL && invocation->trains && !invocation->resume &&
        !restoring->is_source) {
        return STATUS_END;
    }
    if (invocation->fresh && !restoring->is_source) {
        restoring->is_replaced |= manifest->finished || manifest->run.fresh == 0 ||
                                  manifest->written_key != job->written_key;
        if (restoring->is_replaced) {
            return STATUS_END;
        }
    }
    TRY(roles_restore(job, manifest->settings, restoring->takes_roles, err));
    TRY(stored_settings_restore(manifest, restoring->is_source, restoring->decides, job, err));
    if (job->checkpoint.init_from.local != NULL) {
        TRY(job_inherit(job, manifest->settings, err));
    }
    if (!restoring->takes_roles) {
        TRY(infer_roles(restoring, err));
    }
    TRY(job_restore_numbers(job, manifest->settings, err));
    if (!restoring->checks_fit) {
        return STATUS_OK;
    }
    TRY(defaults_decide(job, false, invocation->stop, err));
    return warm_start_check(job, manifest, err);
}

/* STATUS_END if there is no checkpoint at `path`. `place` says where to look for it. */
static enum status restore_from(struct restoring *restoring, const struct job *place,
                                const struct conf_path *path, struct error *err)
{
    static const struct parameters no_parameters;
    if (path->local == NULL) {
        return STATUS_END;
    }
    struct store store;
    enum status status = store_open(&store, place, &no_parameters, err);
    if (status == STATUS_OK) {
        store.session.stop = restoring->invocation->stop;
        status = session_try_checkpoints(&store.session, store_path(&store, path), NULL, false,
                                         restore, restoring, err);
    }
    store_close(&store);
    return status;
}

static enum status await_first_file(const struct invocation *invocation, struct error *err)
{
    struct watcher watcher;
    struct buffer taken = {0};
    struct buffer round = {0};
    enum status status = watcher_init(&watcher, &invocation->job, err);
    while (status == STATUS_OK &&
           (status = watcher_scan(&watcher, clock_ms(), 0, &taken, &round, err)) == STATUS_AGAIN) {
        if (watcher.scans == 1) {
            log_info("0 files so far; waiting for a first file in %s, to decide the job's unset "
                     "keys from",
                     invocation->job.data.train.items[0]);
            systemd_say_ready();
        }
        systemd_say_alive();
        clock_sleep_ms(POLL_MS);
        status = *invocation->stop
                     ? FAIL(err, STATUS_CANCELLED, "interrupted; run the same command to go on")
                     : STATUS_OK;
    }
    buffer_fini(&round);
    buffer_fini(&taken);
    watcher_fini(&watcher);
    return status;
}

/* Fills in what no checkpoint has given. */
static enum status decide_rest(const struct restoring *restoring, bool has_checkpoint,
                               struct error *err)
{
    struct invocation *invocation = restoring->invocation;
    struct job *job = &invocation->job;
    bool needs_rows = (!has_checkpoint && roles_need_data(job)) || defaults_need_rows(job);
    if (job->data.watch && needs_rows && invocation->trains) {
        TRY(await_first_file(invocation, err));
    }
    if (!has_checkpoint) {
        TRY(infer_roles(restoring, err));
    }
    if (!restoring->decides) {
        return STATUS_OK;
    }
    bool is_new = !has_checkpoint && job->checkpoint.init_from.local == NULL;
    enum status status = defaults_decide(job, is_new, invocation->stop, err);
    /* A graph can be drawn where the data is not at hand. */
    return invocation->graph && status == STATUS_INVALID ? STATUS_OK : status;
}

enum status complete_job(struct invocation *invocation,
                         enum status (*command)(struct invocation *, struct error *),
                         struct error *err)
{
    bool is_launch = command == command_launch;
    invocation->trains = is_launch || command == command_train;
    struct job *job = &invocation->job;
    if (command == command_train) { /* A wrong rank must not wait for the servers. */
        TRY(launcher_find_rank(job, invocation->rank, &(struct found_rank){0}, err));
    }
    bool only_scores = invocation->input != NULL || invocation->format != NULL;
    struct restoring restoring = {.invocation = invocation,
                                  .takes_roles =
                                      roles_are_open(job) ||
                                      ((only_scores || job->data.watch) && roles_need_data(job)),
                                  .decides = invocation->trains || command == command_check};
    struct job place = *job;
    place.cluster.pservers.count = is_launch ? 0 : job->cluster.pservers.count;
    if (invocation->fresh) {
        TRY(written_key_set(job, err));
    }
    enum status status = restore_from(&restoring, &place, &job->checkpoint.dir, err);
    if (status == STATUS_CORRUPT && invocation->fresh) {
        status = STATUS_END;
    }
    if (status == STATUS_END) {
        restoring.is_source = true;
        restoring.checks_fit = command == command_check;
        status = restore_from(&restoring, &place, &job->checkpoint.init_from, err);
    }
    if (status != STATUS_OK && status != STATUS_END) {
        return status;
    }
    return decide_rest(&restoring, status == STATUS_OK, err);
}
