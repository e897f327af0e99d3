#include "common/client/peer_link.h"

#include "common/client/remote.h"

#include <stdlib.h>

struct peer_link {
    struct peer base;
    struct link *link;
    struct call *call;
};

static void close_peer(struct peer *base)
{
    struct peer_link *peer = (struct peer_link *)base;
    call_destroy(peer->call);
    link_destroy(peer->link);
    free(peer);
}

static enum status dial_peer(const struct dialer *dialer, const char *address, uint64_t deadline_ms,
                             struct peer **out, struct error *err)
{
    struct peer_link *peer = calloc(1, sizeof *peer);
    if (peer == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    peer->base.ops = dialer->ops;
    enum status status =
        remote_create_with(&address, 1, dialer->tls, deadline_ms, &peer->link, err);
    if (status == STATUS_OK && (peer->call = call_create(peer->link, false)) == NULL) {
        status = FAIL_NO_MEMORY(err);
    }
    if (status != STATUS_OK) {
        close_peer(&peer->base);
        return status;
    }
    *out = &peer->base;
    return STATUS_OK;
}

static void start_call(struct peer *peer, const struct message *request)
{
    call_start(((struct peer_link *)peer)->call, request, NULL);
}

static enum status wait_for_reply(struct peer *peer, uint64_t timeout_ms,
                                  const struct message **reply, struct error *err)
{
    struct call *call = ((struct peer_link *)peer)->call;
    TRY(call_wait(call, timeout_ms, err));
    ASSERT(call->reply_count == 1);
    *reply = call->replies[0];
    return STATUS_OK;
}

struct dialer peer_link_dialer(const struct tls_context *tls)
{
    static const struct peer_ops ops = {dial_peer, start_call, wait_for_reply, close_peer};
    return (struct dialer){&ops, tls};
}
