#include "trainer/model/checkpoint_selector.h"

#include "common/client/session_catalog.h"

#include <inttypes.h>

static enum status note_best(void *best_step, const struct manifest *manifest, struct error *err)
{
    (void)err;
    *(uint64_t *)best_step = manifest->validation.best_step;
    return STATUS_OK;
}

enum status checkpoint_find_best(struct session *session, const char *dir, uint64_t *step,
                                 struct error *err)
{
    *step = 0;
    return session_try_checkpoints(session, dir, NULL, false, note_best, step, err);
}

/* Turns the selector into CHOOSE_STEP or CHOOSE_LATEST. */
static enum status resolve(struct session *session, const char *dir,
                           struct checkpoint_selector *selector, struct error *err)
{
    if (selector->kind != CHOOSE_DEFAULT && selector->kind != CHOOSE_BEST) {
        return STATUS_OK;
    }
    enum status status = checkpoint_find_best(session, dir, &selector->step, err);
    if (status == STATUS_OK && selector->step == 0 && selector->kind == CHOOSE_BEST) {
        return FAIL(err, STATUS_INVALID,
                    "no checkpoint in %s is marked as the best; that takes train.early_stopping",
                    dir);
    }
    selector->kind = selector->step != 0 ? CHOOSE_STEP : CHOOSE_LATEST;
    return status == STATUS_END ? STATUS_OK : status;
}

enum status checkpoint_select(struct session *session, const char *dir,
                              struct checkpoint_selector selector,
                              enum status (*use)(void *context, const struct manifest *manifest,
                                                 struct error *err),
                              void *context, struct error *err)
{
    struct checkpoint_selector chosen = selector;
    TRY(resolve(session, dir, &chosen, err));
    const uint64_t *step = chosen.kind == CHOOSE_STEP ? &chosen.step : NULL;
    enum status status = session_try_checkpoints(session, dir, step, true, use, context, err);
    /* A live job prunes its best checkpoint once it has a better one. */
    uint64_t best_step;
    struct error unused;
    while (status == STATUS_END && step != NULL && selector.kind != CHOOSE_STEP &&
           checkpoint_find_best(session, dir, &best_step, &unused) == STATUS_OK &&
           best_step > chosen.step) {
        chosen.step = best_step;
        status = session_try_checkpoints(session, dir, step, true, use, context, err);
    }
    if (status == STATUS_END && step != NULL) {
        return FAIL(err, STATUS_INVALID, "there is no checkpoint %s/step-%" PRIu64, dir, *step);
    }
    if (status == STATUS_END) {
        return FAIL(err, STATUS_INVALID, "there is no checkpoint in %s; train the job first", dir);
    }
    return status;
}
