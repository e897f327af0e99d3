#include "common/shard/peer.h"

enum {
    WAIT_SLICE_MS = 50
};

enum status cancel_check(struct cancel cancel, struct error *err)
{
    return cancel.check == NULL ? STATUS_OK : cancel.check(cancel.context, err);
}

enum status peer_dial(const struct dialer *dialer, const char *address, uint64_t deadline_ms,
                      struct peer **out, struct error *err)
{
    if (dialer == NULL) {
        return FAIL(err, STATUS_INVALID, "a trainer with no servers cannot reach %s", address);
    }
    return dialer->ops->dial(dialer, address, deadline_ms, out, err);
}

void peer_close(struct peer *peer)
{
    if (peer != NULL) {
        peer->ops->close(peer);
    }
}

void peer_start(struct peer *peer, const struct message *request)
{
    peer->ops->start(peer, request);
}

enum status peer_wait(struct peer *peer, struct cancel cancel, const struct message **reply,
                      struct error *err)
{
    enum status status;
    while ((status = peer->ops->wait(peer, WAIT_SLICE_MS, reply, err)) == STATUS_AGAIN) {
        TRY(cancel_check(cancel, err));
    }
    return status;
}

enum status peer_call(struct peer *peer, const struct message *request, struct cancel cancel,
                      const struct message **reply, struct error *err)
{
    TRY(cancel_check(cancel, err));
    peer_start(peer, request);
    return peer_wait(peer, cancel, reply, err);
}
