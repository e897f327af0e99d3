/* The part of a shard that takes requests. It serves those that need only the ledger, and hands on
 * the rest. */
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/shard/shard_private.h"
#include "common/wire/data_checksum.h"

enum {
    STATE_WAIT_MS_MAX = 10000
};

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
    uint64_t type = request->message->type;
    enum status status = ledger_admit(&shard->ledger, &request->seat, clock_ms(), err);
    if (status != STATUS_END || type != MESSAGE_STATE) {
        TRY(status);
    }
    TRY(check_absence(&shard->ledger, request, err));
    TRY(shard_end_if_full(shard, err));
    if (type >= MESSAGE_LOAD && request->seat.rank != 0) {
        return FAIL(err, STATUS_INVALID, "only rank 0 loads and saves");
    }
    if (type == MESSAGE_STATE || type == MESSAGE_ABORT || type == MESSAGE_FINISH ||
        type == MESSAGE_LOAD || type == MESSAGE_ADVANCE ||
        ((type == MESSAGE_COMMIT || type == MESSAGE_SWEEP) && request->message->complete)) {
        return STATUS_OK;
    }
    return ledger_check_generation(&shard->ledger, request->message->generation, err);
}

static enum status serve_finish(struct shard *shard, const struct request *request,
                                struct error *err)
{
    pthread_mutex_lock(&shard->disk_lock);
    shard_lock(shard);
    enum status status = shard_admit(shard, request, err);
    if (status == STATUS_OK) {
        ledger_finish(&shard->ledger, request->seat.rank);
    }
    if (shard->ledger.phase == PHASE_FINISHED) {
        struct message state = {0};
        shard_fill_state(shard, &state);
        shard->final_rows = state.rows;
        status = STATUS_OK;
        shard_release_directory(shard);
        shard_drop_tables(shard);
    }
    shard_unlock(shard);
    pthread_mutex_unlock(&shard->disk_lock);
    return status;
}

static enum status reply_marks(const uint64_t *marks, size_t count, struct reply *reply,
                               struct error *err)
{
    buffer_clear(&reply->storage);
    buffer_append(&reply->storage, marks, count * sizeof *marks);
    reply->message.marks = buffer_bytes(&reply->storage);
    return reply->storage.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

static enum status keep_round(struct shard *shard, const struct message *message, struct error *err)
{
    buffer_clear(&shard->round);
    buffer_clear(&shard->taken);
    if (shard->job.shard == 0) {
        buffer_append(&shard->round, message->round.data, message->round.size);
        buffer_append(&shard->taken, message->taken.data, message->taken.size);
    }
    if (shard->round.failed || shard->taken.failed) {
        ledger_spoil(&shard->ledger);
        return FAIL_NO_MEMORY(err);
    }
    return STATUS_OK;
}

/* Only rank 0 has a use for the record, which may be large. */
static enum status reply_round(const struct shard *shard, size_t rank, struct reply *reply,
                               struct error *err)
{
    struct buffer *storage = &reply->storage;
    buffer_clear(storage);
    buffer_append(storage, shard->round.data, shard->round.size);
    buffer_append(storage, shard->taken.data, rank == 0 ? shard->taken.size : 0);
    if (storage->failed || storage->size == 0) {
        return storage->failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
    }
    reply->message.round = (struct bytes){storage->data, shard->round.size};
    reply->message.taken =
        (struct bytes){storage->data + shard->round.size, storage->size - shard->round.size};
    return STATUS_OK;
}

static enum status serve_checksums(struct shard *shard, const struct message *message,
                                   struct reply *reply, struct error *err)
{
    TRY(data_checksum_merge(&shard->checksums, message->list, err));
    buffer_clear(&reply->storage);
    if (message->kind == STATE_EXCHANGE_CHECKSUMS) {
        buffer_append(&reply->storage, shard->checksums.data, shard->checksums.size);
    }
    reply->message.list = buffer_bytes(&reply->storage);
    return reply->storage.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

static enum status serve_open(struct shard *shard, const struct message *open, struct error *err)
{
    bool is_new = shard->ledger.phase == PHASE_LOADED;
    if (is_new) {
        buffer_fini(&shard->checksums);
    }
    ledger_open(&shard->ledger, open->epochs);
    TEXT_COPY(shard->ledger.communicator, open->communicator);
    return is_new ? keep_round(shard, open, err) : STATUS_OK;
}

static void serve_abort(struct ledger *ledger, const struct message *abort)
{
    if (abort->status != STATUS_STALE) {
        uint64_t status = abort->status == STATUS_DIVERGED ? STATUS_PEER_DIVERGED : abort->status;
        bool is_known = status == STATUS_PEER_DIVERGED || status == STATUS_NO_MEMORY;
        ledger_fail(ledger, is_known ? (enum status)status : STATUS_INVALID,
                    abort->error[0] != '\0' ? abort->error : "a trainer aborted the job");
    } else if (abort->generation == ledger->generation) {
        ledger_spoil(ledger);
    }
}

static enum status serve_state(struct shard *shard, const struct request *request,
                               struct reply *reply, struct error *err)
{
    const struct ledger *ledger = &shard->ledger;
    const struct message *message = request->message;
    if (message->kind == STATE_REPORT_CHECKSUMS || message->kind == STATE_EXCHANGE_CHECKSUMS) {
        return serve_checksums(shard, message, reply, err);
    }
    if (message->events == ledger->events &&
        clock_ms() - request->arrived_ms < MIN_OF(message->wait_ms, STATE_WAIT_MS_MAX)) {
        return STATUS_AGAIN;
    }
    shard_fill_state(shard, &reply->message);
    if (message->kind == STATE_WITH_ROUND) {
        return reply_round(shard, request->seat.rank, reply, err);
    }
    TEXT_COPY(reply->message.communicator, ledger->communicator);
    reply->message.barrier = ledger->ranks[request->seat.rank].barrier;
    return reply_marks(ledger->marks + request->seat.rank * ledger->workers, ledger->workers, reply,
                       err);
}

static enum status arrive(struct ledger *ledger, const struct request *request)
{
    const struct message *message = request->message;
    switch (message->type) {
    case MESSAGE_BATCH_BARRIER:
        return ledger_batch_barrier(ledger, request->seat.rank, message->step);
    case MESSAGE_FETCH_BARRIER:
        return ledger_fetch_barrier(ledger, request->seat.rank, message->step);
    default:
        return ledger_complete(ledger, request->seat.rank);
    }
}

/* Whoever waits for a step also applies it, once it is due. */
static enum status serve_barrier(struct shard *shard, const struct request *request,
                                 struct reply *reply, struct error *err)
{
    if (!shard->ledger.sync && request->message->type != MESSAGE_COMPLETE) {
        return FAIL(err, STATUS_INVALID, "barriers are for jobs in sync mode");
    }
    enum status status = arrive(&shard->ledger, request);
    if (status == STATUS_AGAIN) {
        shard_advance(shard);
        TRY(shard_admit(shard, request, err));
        status = arrive(&shard->ledger, request);
    }
    reply->message.step = shard->ledger.step;
    return request->message->kind == BARRIER_NO_WAIT ? STATUS_OK : status;
}

static enum status serve_locked(struct shard *shard, const struct request *request,
                                struct reply *reply, struct error *err)
{
    const struct message *message = request->message;
    struct ledger *ledger = &shard->ledger;
    if (message->type == MESSAGE_JOIN) {
        return ledger_join(ledger, message, request->arrived_ms, clock_ms(), err);
    }
    TRY(shard_admit(shard, request, err));
    switch (message->type) {
    case MESSAGE_STATE:
        return serve_state(shard, request, reply, err);
    case MESSAGE_BATCH_BARRIER:
    case MESSAGE_FETCH_BARRIER:
    case MESSAGE_COMPLETE:
        return serve_barrier(shard, request, reply, err);
    case MESSAGE_WANT_SAVE:
        reply->message.step = ledger->wanted_step = ledger->step;
        ledger->wanted_for =
            message->failure < STATUS_COUNT ? (enum status)message->failure : STATUS_IO;
        ledger_announce(ledger);
        return STATUS_OK;
    case MESSAGE_ABORT:
        serve_abort(ledger, message);
        return STATUS_OK;
    case MESSAGE_OPEN:
        return serve_open(shard, message, err);
    case MESSAGE_ADVANCE:
        TRY(ledger_advance(ledger, message, clock_ms(), err));
        return keep_round(shard, message, err);
    case MESSAGE_HOLD:
        ledger->may_stop = ledger->was_interrupted = false;
        TRY(ledger_hold(ledger, message->hold_step));
        ledger->may_stop = message->stopping != 0;
        reply->message.step = ledger->step;
        return reply_marks(ledger->marks, ledger->trainers * ledger->workers, reply, err);
    default:
        return FAIL(err, STATUS_PROTOCOL, "unknown request type %" PRIu64 "; upgrade the server",
                    message->type);
    }
}

static enum status dispatch(struct shard *shard, const struct request *request, struct reply *reply,
                            struct error *err)
{
    switch (request->message->type) {
    case MESSAGE_PREFETCH:
        return shard_prefetch(shard, request, err);
    case MESSAGE_SEND:
        return shard_send(shard, request, reply, err);
    case MESSAGE_LOAD:
        return shard_load(shard, request, err);
    case MESSAGE_SAVE:
        return shard_save(shard, request, reply, err);
    case MESSAGE_COMMIT:
        return shard_commit(shard, request, err);
    case MESSAGE_SWEEP:
        return shard_sweep(shard, request, err);
    case MESSAGE_RETIRE:
        return shard_retire(shard, request, err);
    case MESSAGE_FINISH:
        return serve_finish(shard, request, err);
    default:
        shard_lock(shard);
        enum status status = serve_locked(shard, request, reply, err);
        shard_unlock(shard);
        return status;
    }
}

enum status shard_serve(struct shard *shard, const struct request *request, struct reply *reply,
                        struct error *err)
{
    enum status status = dispatch(shard, request, reply, err);
    if (message_is_slow(request->message->type)) {
        shard_note_outcome(shard, request->message, status);
        shard_let_go_if_failed(shard);
    }
    return status;
}
