#include "common/client/remote_state.h"

#include "common/base/text.h"

#include <stdlib.h>

enum {
    KEPT_BUFFER_BYTES_MAX = 64 << 20
};

struct exchange *remote_take_exchange(struct remote *remote, struct remote_server *server,
                                      const struct message *request)
{
    struct exchange *exchange = TAILQ_FIRST(&remote->spare);
    if (exchange != NULL) {
        TAILQ_REMOVE(&remote->spare, exchange, queue);
    } else if ((exchange = calloc(1, sizeof *exchange)) == NULL) {
        return NULL;
    }
    exchange->id = request->id;
    exchange->type = request->type;
    exchange->server = server;
    exchange->call = NULL;
    exchange->is_own = false;
    return exchange;
}

void remote_recycle(struct remote *remote, struct exchange *exchange)
{
    if (packet_capacity(&exchange->packet) + exchange->reply_body.capacity >
        KEPT_BUFFER_BYTES_MAX) {
        packet_fini(&exchange->packet);
        buffer_fini(&exchange->reply_body);
    }
    TAILQ_INSERT_HEAD(&remote->spare, exchange, queue);
}

void remote_wake_all(struct remote *remote)
{
    for (struct remote_call *call = LIST_FIRST(&remote->calls); call; call = LIST_NEXT(call, all)) {
        uv_cond_signal(&call->wake);
    }
}

void remote_fail(struct remote *remote, enum status status, const char *cause)
{
    uv_mutex_lock(&remote->lock);
    if (remote->failure == STATUS_OK) {
        remote->failure = status;
        TEXT_COPY(remote->cause.message, cause);
        remote_wake_all(remote);
    }
    uv_mutex_unlock(&remote->lock);
}
