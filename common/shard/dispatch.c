#include "common/shard/dispatch.h"

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/shard/admission.h"
#include "common/shard/copier.h"
#include "common/shard/loader.h"
#include "common/shard/mover.h"
#include "common/shard/placement_requests.h"
#include "common/shard/saver.h"
#include "common/shard/sync_step.h"
#include "common/shard/updates.h"
#include "common/wire/data_checksum.h"

enum {
    STATE_WAIT_MS_MAX = 10000
};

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
        struct job_state state = {0};
        shard_fill_share(shard, &state);
        shard->final_rows = state.rows;
        status = STATUS_OK;
        shard_release_directory(shard);
        shard_drop_tables(shard);
    }
    shard_unlock(shard);
    pthread_mutex_unlock(&shard->disk_lock);
    return status;
}

static enum status keep_round(struct shard *shard, struct bytes round, struct bytes taken,
                              struct error *err)
{
    buffer_clear(&shard->round);
    buffer_clear(&shard->taken);
    buffer_append(&shard->round, round.data, round.size);
    buffer_append(&shard->taken, taken.data, taken.size);
    if (shard->round.failed || shard->taken.failed) {
        ledger_spoil(&shard->ledger);
        return FAIL_NO_MEMORY(err);
    }
    return STATUS_OK;
}

/* Only rank 0 has a use for the record of all files, which may be large. */
static enum status serve_read_round(const struct shard *shard, size_t rank, struct reply *reply,
                                    struct error *err)
{
    struct message *message = &reply->message;
    message->round_reply.phase = shard->ledger.phase;
    message->round_reply.generation = shard->ledger.generation;
    message->round_reply.round = buffer_bytes(&shard->round);
    message->round_reply.taken = rank == 0 ? buffer_bytes(&shard->taken) : (struct bytes){0};
    return reply_keep(reply, &message->round_reply.round, &message->round_reply.taken, err);
}

static enum status serve_checksums(struct shard *shard, const struct message *message,
                                   struct reply *reply, struct error *err)
{
    struct bytes *all = &reply->message.checksums_reply.list;
    TRY(data_checksum_merge(&shard->checksums, message->checksums.list, err));
    *all = message->checksums.wants_all ? buffer_bytes(&shard->checksums) : (struct bytes){0};
    return reply_keep(reply, all, NULL, err);
}

static enum status serve_open(struct shard *shard, const struct open_request *open,
                              struct error *err)
{
    bool is_new = shard->ledger.phase == PHASE_LOADED;
    if (is_new && shard->ledger.is_elastic) {
        TRY(ledger_set_members(&shard->ledger, open->members, err));
    }
    if (is_new) {
        buffer_fini(&shard->checksums);
    }
    ledger_open(&shard->ledger, open->epochs);
    TEXT_COPY(shard->ledger.communicator, open->communicator);
    return is_new ? keep_round(shard, open->round, open->taken, err) : STATUS_OK;
}

static void serve_abort(struct ledger *ledger, const struct message *message)
{
    uint64_t status = message->abort.status;
    const char *cause = message->abort.cause;
    if (status != STATUS_STALE) {
        status = status == STATUS_DIVERGED ? STATUS_PEER_DIVERGED : status;
        bool is_known = status == STATUS_PEER_DIVERGED || status == STATUS_NO_MEMORY;
        ledger_fail(ledger, is_known ? (enum status)status : STATUS_INVALID,
                    cause[0] != '\0' ? cause : "a trainer aborted the job");
    } else if (message->generation == ledger->generation) {
        ledger_spoil(ledger);
    }
}

static enum status serve_state(struct shard *shard, const struct request *request,
                               struct reply *reply, struct error *err)
{
    struct ledger *ledger = &shard->ledger;
    const struct message *message = request->message;
    bool *is_ready = &ledger->ranks[request->seat.rank].is_ready;
    if (message->watch.is_ready && !*is_ready) {
        *is_ready = true;
        ledger_announce(ledger);
    }
    if (message->watch.events == ledger->events &&
        clock_ms() - request->arrived_ms < MIN_OF(message->watch.wait_ms, STATE_WAIT_MS_MAX)) {
        return STATUS_AGAIN;
    }
    struct job_state *state = &reply->message.state;
    shard_fill_share(shard, state);
    TEXT_COPY(state->communicator, ledger->communicator);
    state->barrier = ledger->ranks[request->seat.rank].barrier;
    state->marks = (struct bytes){ledger->marks + request->seat.rank * ledger->workers,
                                  ledger->workers * sizeof(uint64_t)};
    state->rank_flags = ledger_rank_flags(ledger);
    return reply_keep(reply, &state->marks, &state->rank_flags, err);
}

static enum status serve_hold(struct ledger *ledger, const struct message *message,
                              struct reply *reply, struct error *err)
{
    ledger->may_stop = ledger->was_interrupted = false;
    TRY(ledger_hold(ledger, message->hold.hold_step));
    ledger->may_stop = message->hold.may_stop != 0;
    reply->message.hold_reply.step = ledger->step;
    struct bytes *marks = &reply->message.hold_reply.marks;
    *marks = ledger_marks(ledger);
    return reply_keep(reply, marks, NULL, err);
}

static enum status arrive(struct ledger *ledger, const struct request *request)
{
    const struct message *message = request->message;
    switch (message->type) {
    case MESSAGE_BATCH_BARRIER:
        return ledger_batch_barrier(ledger, request->seat.rank, message->barrier.step);
    case MESSAGE_FETCH_BARRIER:
        return ledger_fetch_barrier(ledger, request->seat.rank, message->barrier.step);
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
        sync_step_apply_if_due(shard);
        TRY(shard_admit(shard, request, err));
        status = arrive(&shard->ledger, request);
    }
    reply->message.step_reply.step = shard->ledger.step;
    return request->message->type == MESSAGE_BATCH_BARRIER && request->message->barrier.no_wait
               ? STATUS_OK
               : status;
}

static enum status serve_regroup(struct shard *shard, const struct request *request,
                                 struct error *err)
{
    const struct message *message = request->message;
    struct ledger *ledger = &shard->ledger;
    uint64_t generation = ledger->generation;
    enum status status =
        ledger_regroup(ledger, message->generation, &message->regroup, clock_ms(), err);
    if (status == STATUS_AGAIN) {
        sync_step_apply_if_due(shard); /* Its end brings the request back. */
    } else if (ledger->generation != generation) {
        sync_step_discard(shard);
    }
    return status;
}

static enum status serve_locked(struct shard *shard, const struct request *request,
                                struct reply *reply, struct error *err)
{
    const struct message *message = request->message;
    struct ledger *ledger = &shard->ledger;
    if (message->type == MESSAGE_JOIN) {
        TRY(ledger_join(ledger, &message->join, request->arrived_ms, clock_ms(), err));
        ownership_join(&shard->ownership, ledger, &message->join);
        return STATUS_OK;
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
        reply->message.step_reply.step = ledger->wanted_step = ledger->step;
        ledger->wanted_for = message->want_save.failure < STATUS_COUNT
                                 ? (enum status)message->want_save.failure
                                 : STATUS_IO;
        ledger_announce(ledger);
        return STATUS_OK;
    case MESSAGE_ABORT:
        serve_abort(ledger, message);
        return STATUS_OK;
    case MESSAGE_OPEN:
        return serve_open(shard, &message->open, err);
    case MESSAGE_ADVANCE:
        TRY(ledger_advance(ledger, message->generation, &message->advance, clock_ms(), err));
        return keep_round(shard, message->advance.round, message->advance.taken, err);
    case MESSAGE_REGROUP:
        return serve_regroup(shard, request, err);
    case MESSAGE_HOLD:
        return serve_hold(ledger, message, reply, err);
    case MESSAGE_PLACE:
        return shard_place(shard, &message->place, reply, err);
    case MESSAGE_AWAIT_PLACEMENT:
        return shard_await_placement(shard, message->await.version, reply, err);
    case MESSAGE_READ_ROUND:
        return serve_read_round(shard, request->seat.rank, reply, err);
    case MESSAGE_CHECKSUMS:
        return serve_checksums(shard, message, reply, err);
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
    case MESSAGE_SWEEP:
    case MESSAGE_RETIRE:
    case MESSAGE_VANISHED:
        return shard_update_directory(shard, request, err);
    case MESSAGE_COPY:
        return shard_copy(shard, request, reply, err);
    case MESSAGE_PULL:
        return shard_pull(shard, request, reply, err);
    case MESSAGE_SHED:
        return shard_shed(shard, request, err);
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
    uint64_t type = request->message->type;
    if ((type == MESSAGE_SAVE || type == MESSAGE_COMMIT) &&
        (status == STATUS_IO || status == STATUS_NO_MEMORY)) {
        shard->failed_saves++;
    }
    if (message_has(type, NEEDS_DISK)) {
        shard_let_go_if_failed(shard);
    }
    return status;
}

enum status shard_serve_visitor(struct shard *shard, const struct message *request,
                                struct reply *reply, struct error *err)
{
    if (request->type == MESSAGE_READ_PARTITIONS) {
        return shard_read_partitions(shard, &request->partitions, reply, err);
    }
    shard_lock(shard);
    enum status status = shard_find(shard, &request->find, reply, err);
    shard_unlock(shard);
    return status;
}
