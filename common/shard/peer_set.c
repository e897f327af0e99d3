#include "common/shard/peer_set.h"

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/table/schema.h"

#include <stdlib.h>

/* A job's servers, and those that it had when a checkpoint was saved. */
enum {
    PEERS_MAX = 2 * SERVERS_MAX
};

enum status peer_set_start(struct peer_set *set, size_t server, const struct message *request,
                           struct error *err)
{
    const char *address = server < PEERS_MAX ? texts_at(set->addresses, server) : NULL;
    if (address == NULL) {
        return FAIL(err, STATUS_PROTOCOL, "server number %zu has no address", server);
    }
    if (set->peers == NULL && (set->peers = calloc(PEERS_MAX, sizeof(struct peer *))) == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    if (set->peers[server] == NULL) {
        TRY(peer_dial(set->dialer, address, set->deadline_ms, &set->peers[server], err));
    }
    peer_start(set->peers[server], request);
    return STATUS_OK;
}

struct waiting {
    const struct peer_set *set;
    size_t server;
    uint64_t begun_ms;
};

/* A server whose disk hangs still sends heartbeats. */
static enum status check_patience(void *context, struct error *err)
{
    const struct waiting *waiting = context;
    const struct peer_set *set = waiting->set;
    if (set->patience_ms != 0 && clock_ms() - waiting->begun_ms > set->patience_ms) {
        return FAIL(err, STATUS_UNAVAILABLE, "server %s: no answer within %s",
                    texts_at(set->addresses, waiting->server),
                    text_duration(set->patience_ms).text);
    }
    return cancel_check(set->cancel, err);
}

enum status peer_set_wait(struct peer_set *set, size_t server, const struct message **reply,
                          struct error *err)
{
    struct waiting waiting = {set, server, clock_ms()};
    return peer_wait(set->peers[server], (struct cancel){check_patience, &waiting}, reply, err);
}

enum status peer_set_call(struct peer_set *set, size_t server, const struct message *request,
                          const struct message **reply, struct error *err)
{
    TRY(cancel_check(set->cancel, err));
    TRY(peer_set_start(set, server, request, err));
    return peer_set_wait(set, server, reply, err);
}

void peer_set_fini(struct peer_set *set)
{
    for (size_t i = 0; set->peers != NULL && i < PEERS_MAX; i++) {
        peer_close(set->peers[i]);
    }
    free((void *)set->peers);
    set->peers = NULL;
}
