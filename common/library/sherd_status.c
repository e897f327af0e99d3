#include "common/library/sherd_status.h"

#include "common/base/text.h"

enum sherd_status sherd_report(enum status status, const struct error *cause,
                               struct sherd_error *err)
{
    if (status != STATUS_OK && err != NULL) {
        TEXT_COPY(err->message, cause->message);
    }
    switch (status) {
    case STATUS_OK:
        return SHERD_OK;
    case STATUS_INVALID:
        return SHERD_INVALID;
    case STATUS_DIVERGED:
    case STATUS_PEER_DIVERGED:
        return SHERD_NOT_FINITE;
    case STATUS_TIMEOUT:
        return SHERD_TIMEOUT;
    case STATUS_UNAVAILABLE:
        return SHERD_UNAVAILABLE;
    case STATUS_STALE:
        return SHERD_STALE;
    default:
        return SHERD_FAILED;
    }
}
