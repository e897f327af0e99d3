#include "trainer/run/save.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/client/session_save.h"

enum status save_now(struct trainer *trainer, enum save_reason reason, struct error *err)
{
    struct session *session = &trainer->store.session;
    const _Atomic bool *stop = session->stop;
    double start_s = clock_seconds();
    struct saved saved;
    activity_set_phase(ACTIVITY_SAVING);
    session->stop = NULL;
    enum status status = session_save(session, reason, &saved, err);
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
