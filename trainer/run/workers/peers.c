#include "trainer/run/workers/peers.h"

#include "common/base/clock.h"
#include "trainer/run/workers/places.h"

enum {
    POLL_MS = 10,
    /* The servers' deadline for a rank runs from its last heartbeat, about when ours began. */
    VERDICT_DELAY_MS = 200,
    ID_DIGITS = 2 * COMMUNICATOR_ID_BYTES
};

_Static_assert((int)ID_DIGITS < (int)COMMUNICATOR_TEXT_BYTES, "the id must travel whole");

static const char hex_digits[] = "0123456789abcdef";

enum status peers_init(struct peers *peers, struct worker_pool *pool, struct error *err)
{
    *peers = (struct peers){.pool = pool, .step = pool->first_step};
    pthread_mutex_init(&peers->lock, NULL);
    return transfer_init(&peers->asking, pool->store, err);
}

void peers_fini(struct peers *peers)
{
    transfer_fini(&peers->asking);
    pthread_mutex_destroy(&peers->lock);
}

/* Fails if the job has been stopped or rolled back, or a rank has been silent past the deadline. */
static enum status ask_for_state(struct peers *peers, struct error *err)
{
    struct call *call = peers->asking.call;
    peers->has_asked = false;
    TRY(places_check(peers->pool, err));
    call_start(call, &(struct message){.type = MESSAGE_STATE}, NULL);
    TRY(call_wait(call, WAIT_FOREVER, err));
    for (size_t i = 0; i < call->reply_count; i++) {
        if (call->replies[i]->state.phase != PHASE_RUNNING ||
            call->replies[i]->state.generation != call->link->generation) {
            return FAIL(err, STATUS_STALE, "a server or a trainer has restarted");
        }
    }
    return STATUS_OK;
}

static enum status offer_id(struct peers *peers, struct communicator_id *id, struct error *err)
{
    struct worker_pool *pool = peers->pool;
    if (pool->setup->job->cluster.trainers > 1) {
        TRY(replicas_make_id(pool->program, id, err));
    }
    struct message request = {.type = MESSAGE_OPEN, .open.epochs = pool->store->session.epochs};
    for (size_t i = 0; i < ID_DIGITS; i++) {
        request.open.communicator[i] =
            hex_digits[(uint8_t)id->bytes[i / 2] >> (i % 2 ? 0 : 4) & 15];
    }
    return session_call(&pool->store->session, &request, err);
}

static enum status await_id(struct peers *peers, struct communicator_id *id, struct error *err)
{
    TRY(ask_for_state(peers, err));
    while (peers->asking.call->replies[0]->state.communicator[0] == '\0') {
        clock_sleep_ms(POLL_MS);
        TRY(ask_for_state(peers, err));
    }
    const char *text = peers->asking.call->replies[0]->state.communicator;
    if (strspn(text, hex_digits) != ID_DIGITS) {
        return FAIL(err, STATUS_PROTOCOL, "the first server sent a malformed NCCL id");
    }
    for (size_t i = 0; i < ID_DIGITS; i += 2) {
        id->bytes[i / 2] = (char)((strchr(hex_digits, text[i]) - hex_digits) << 4 |
                                  (strchr(hex_digits, text[i + 1]) - hex_digits));
    }
    return STATUS_OK;
}

enum status peers_share_id(struct peers *peers, struct communicator_id *id, struct error *err)
{
    *id = (struct communicator_id){0};
    return peers->pool->store->session.join.rank == 0 ? offer_id(peers, id, err)
                                                      : await_id(peers, id, err);
}

void peers_enter_step(struct peers *peers, uint64_t step)
{
    pthread_mutex_lock(&peers->lock);
    peers->step = step;
    peers->has_asked = false;
    pthread_mutex_unlock(&peers->lock);
}

/* The fetch barrier is answered once every trainer has either sent it, and so waits in the
 * collective too, or sent its batch barrier. A step that nobody waits long for sends none. */
static enum status ask_if_all_have_come(struct peers *peers, struct error *err)
{
    if (!peers->has_asked) {
        struct message barrier = {.type = MESSAGE_FETCH_BARRIER, .barrier.step = peers->step};
        call_start(peers->asking.call, &barrier, NULL);
        peers->has_asked = true;
    }
    return call_wait(peers->asking.call, 0, err);
}

enum status peers_look(void *context, bool has_arrived, struct error *err)
{
    struct peers *peers = context;
    TRY(places_check(peers->pool, err));
    if (!has_arrived) {
        return STATUS_OK;
    }
    pthread_mutex_lock(&peers->lock);
    /* Connecting must not use up the barrier of the first step. */
    enum status status =
        peers->pool->has_group ? ask_if_all_have_come(peers, err) : ask_for_state(peers, err);
    pthread_mutex_unlock(&peers->lock);
    return status;
}

enum status peers_explain(struct peers *peers, uint64_t since_ms, enum status status,
                          struct error *err)
{
    const struct job_cluster *cluster = &peers->pool->setup->job->cluster;
    if (status != STATUS_UNAVAILABLE && status != STATUS_IO) {
        return status;
    }
    do {
        struct error cause;
        pthread_mutex_lock(&peers->lock);
        enum status verdict = ask_for_state(peers, &cause);
        pthread_mutex_unlock(&peers->lock);
        if (verdict != STATUS_OK) {
            *err = cause;
            return verdict;
        }
        clock_sleep_ms(POLL_MS);
    } while (clock_ms() - since_ms < cluster->rpc_deadline_ms + VERDICT_DELAY_MS);
    return status;
}
