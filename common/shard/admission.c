#include "common/shard/admission.h"

#include "common/base/clock.h"
#include "common/shard/memory_limit.h"

/* While rank 0 is there to save the job, the sends on their way are taken although a rank is away:
 * each server would begin to refuse them at another moment, and no two would agree on a cut. */
static enum status check_absence(struct ledger *ledger, const struct request *request,
                                 struct error *err)
{
    const struct message *message = request->message;
    if (message->ending || ledger->phase == PHASE_FINISHED ||
        (message->type == MESSAGE_SEND && ledger->supervised && ledger->ranks[0].connected)) {
        return STATUS_OK;
    }
    return ledger_check_absence(ledger, request->seat.rank, ledger->now_ms, err);
}

enum status shard_admit(struct shard *shard, const struct request *request, struct error *err)
{
    const struct message *message = request->message;
    /* Nothing else that such a server has to say is of any concern to the job. */
    if (ownership_is_out(&shard->ownership)) {
        TRY(ownership_admit(&shard->ownership, &shard->ledger, message, err));
    }
    enum status status = ledger_admit(&shard->ledger, &request->seat, clock_ms(), err);
    if (status != STATUS_END || !message_has(message->type, AFTER_FINISH)) {
        TRY(status);
    }
    TRY(check_absence(&shard->ledger, request, err));
    TRY(shard_end_if_full(shard, err));
    if (message_spec(message->type)->sender == FROM_RANK_0 && request->seat.rank != 0) {
        return FAIL(err, STATUS_INVALID, "only rank 0 loads and saves");
    }
    TRY(ownership_admit(&shard->ownership, &shard->ledger, message, err));
    if (message_has(message->type, ANY_GENERATION) ||
        (message->type == MESSAGE_COMMIT && message->commit.is_finished) ||
        (message->type == MESSAGE_SWEEP && message->sweep.is_finished)) {
        return STATUS_OK;
    }
    return ledger_check_generation(&shard->ledger, message->generation, err);
}
