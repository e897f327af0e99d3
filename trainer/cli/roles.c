/* Where a job leaves the columns' roles open, a checkpoint's come before any inferred anew: its
 * weights fit no others. Declared in command.h. */
#include "trainer/data/roles.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/systemd.h"
#include "trainer/cli/command.h"
#include "trainer/data/watcher.h"
#include "trainer/store/store.h"

enum {
    POLL_MS = 100
};

/* What bad input left of a first run binds nobody who has mended that input. */
static enum status restore(void *context, const struct manifest *manifest, struct error *err)
{
    struct invocation *invocation = context;
    bool gives_way =
        manifest->cause == SAVE_PROVISIONAL && invocation->trains && !invocation->resume;
    return gives_way ? STATUS_END : roles_restore(&invocation->job, manifest->settings, err);
}

/* STATUS_END if there is no checkpoint at `path`. `place` says where to look for it. */
static enum status restore_from(struct invocation *invocation, const struct job *place,
                                const struct conf_path *path, struct error *err)
{
    static const struct parameters no_parameters;
    if (path->local == NULL) {
        return STATUS_END;
    }
    struct store store;
    enum status status = store_open(&store, place, &no_parameters, err);
    if (status == STATUS_OK) {
        store.session.stop = invocation->stop;
        status = session_try_checkpoints(&store.session, store_path(&store, path), NULL, false,
                                         restore, invocation, err);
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
            log_info("waiting for a first file in %s, to infer the columns from",
                     invocation->job.data.train.items[0]);
            systemd_say_ready();
        }
        systemd_say_alive();
        clock_sleep_ms(POLL_MS);
        status = *invocation->stop ? FAIL(err, STATUS_CANCELLED, "interrupted") : STATUS_OK;
    }
    buffer_fini(&round);
    buffer_fini(&taken);
    watcher_fini(&watcher);
    return status;
}

enum status settle_roles(struct invocation *invocation,
                         enum status (*command)(struct invocation *, struct error *),
                         struct error *err)
{
    bool is_launch = command == command_launch;
    invocation->trains = is_launch || command == command_train;
    struct job *job = &invocation->job;
    bool only_scores = invocation->input != NULL || invocation->format != NULL;
    enum status status = STATUS_END;
    if (roles_are_open(job) || ((only_scores || job->data.watch) && roles_need_data(job))) {
        struct job place = *job;
        place.cluster.pservers.count = is_launch ? 0 : job->cluster.pservers.count;
        if (!invocation->fresh) {
            status = restore_from(invocation, &place, &job->checkpoint.dir, err);
        }
        if (status == STATUS_END) {
            status = restore_from(invocation, &place, &job->checkpoint.init_from, err);
        }
    }
    if (status == STATUS_END && job->data.watch && roles_need_data(job) && invocation->trains) {
        TRY(await_first_file(invocation, err));
    }
    return status == STATUS_END ? roles_settle(job, err) : status;
}
