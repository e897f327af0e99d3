#include "trainer/run/data_changes.h"

#include "common/base/log.h"
#include "trainer/run/trainer_private.h"
#include "trainer/run/workers/checksum_relay.h"

#include <stdio.h>

enum status data_changes_start(struct trainer *trainer, struct error *err)
{
    if (trainer->job->data.watch) {
        return STATUS_OK;
    }
    TRY(checksums_start(trainer->train, err));
    return trainer->job->train.early_stopping > 0 ? checksums_start(trainer->eval, err) : STATUS_OK;
}

enum status data_changes_find(struct trainer *trainer, const struct manifest *manifest,
                              struct error *err)
{
    struct bytes stored = manifest->checksums;
    const char *train = NULL;
    const char *eval = NULL;
    if (checksums_are_taken(trainer->train)) {
        TRY(checksums_compare(trainer->train, &stored, &train, err));
    }
    if (checksums_are_taken(trainer->eval)) {
        TRY(checksums_compare(trainer->eval, &stored, &eval, err));
    }
    trainer->changed_file[0] = '\0';
    if (train != NULL) {
        snprintf(trainer->changed_file, sizeof trainer->changed_file, "%.200s has changed; ",
                 train);
    }
    if (train != NULL && trainer->options->resume) {
        log_info("%s has changed, so training goes on from the start of the data", train);
    } else if (train == NULL && eval != NULL) {
        log_info("%s has changed, so the earlier evaluations no longer count", eval);
    }
    return STATUS_OK;
}

enum status data_changes_encode(void *context, struct buffer *out, struct error *err)
{
    struct trainer *trainer = context;
    if (checksums_are_taken(trainer->train)) {
        TRY(checksum_relay_exchange(&trainer->store.session, trainer->train, err));
        checksums_encode(trainer->train, out);
    }
    if (checksums_are_taken(trainer->eval)) {
        checksums_encode(trainer->eval, out);
    }
    return out->failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}
