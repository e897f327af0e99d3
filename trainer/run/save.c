#include "trainer/run/save.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/client/session_save.h"
#include "common/table/table.h"
#include "trainer/job/stored.h"

enum {
    CHAIN_LENGTH = 100,
    CHAIN_SLACK_BYTES = 64 << 20
};

static bool plans_own_chains(const struct job *job)
{
    return job->data.watch && job_leaves_unset(job, "checkpoint.full_every");
}

/* A full save costs the disk, and each server that follows, a pass over all rows. So it comes only
 * once the chain would take half as long again to load. */
static bool is_chain_too_large(const struct manifest *manifest)
{
    uint64_t full_bytes = 0;
    for (size_t t = 0; t < manifest->schema.count; t++) {
        full_bytes +=
            manifest_table_total(manifest, t).rows * table_row_bytes(&manifest->schema.tables[t]);
    }
    return manifest_chain_bytes(manifest) > full_bytes + full_bytes / 2 + CHAIN_SLACK_BYTES;
}

/* The checkpoints of a chain share their bases, so the last of the chain before is kept too. */
static enum status save_in_chain(struct session *session, enum save_reason reason,
                                 struct saved *saved, struct error *err)
{
    uint64_t step_before = session->saved_step;
    session->full_every = is_chain_too_large(&session->last_save) ? 1 : CHAIN_LENGTH;
    TRY(session_save(session, reason, saved, err));
    if (session->keep > 1 && saved->is_new && manifest_base_count(&session->last_save) == 0 &&
        step_before < saved->step) {
        session->spared_step = step_before;
    }
    return STATUS_OK;
}

enum status save_now(struct trainer *trainer, enum save_reason reason, struct error *err)
{
    struct session *session = &trainer->store.session;
    const _Atomic bool *stop = session->stop;
    double start_s = clock_seconds();
    struct saved saved;
    activity_set_phase(ACTIVITY_SAVING);
    session->stop = NULL;
    enum status status = plans_own_chains(trainer->job)
                             ? save_in_chain(session, reason, &saved, err)
                             : session_save(session, reason, &saved, err);
    session->stop = stop;
    if (session_can_retry_save(status)) {
        return FAIL_WRAP(err, status, "cannot save a checkpoint");
    }
    if (status == STATUS_OK && saved.is_new) {
        report_checkpoint(trainer->options->json, trainer->dir, &saved, clock_seconds() - start_s);
    }
    return status;
}

enum save_reason save_reason_for(enum status failure)
{
    return failure == STATUS_CANCELLED ? REASON_INTERRUPTED
           : failure == STATUS_INVALID ? REASON_BAD_INPUT
                                       : REASON_FAILURE;
}

enum status save_tolerate(enum status saved, struct error *err)
{
    if (session_can_retry_save(saved)) {
        log_warning("%s; training goes on, and will try again", err->message);
        return STATUS_OK;
    }
    return saved;
}

enum status save_fail_interrupted(bool is_saved, struct error *err)
{
    return is_saved ? FAIL(err, STATUS_CANCELLED, "interrupted; run the same command to go on")
                    : FAIL_WRAP(err, STATUS_IO, "interrupted, and the newest steps are not saved");
}
