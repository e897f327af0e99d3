#include "common/shard/request.h"

enum status reply_keep(struct reply *reply, struct bytes *first, struct bytes *second,
                       struct error *err)
{
    struct buffer *storage = &reply->storage;
    buffer_clear(storage);
    buffer_append(storage, first->data, first->size);
    if (second != NULL && second->size > 0) {
        buffer_append(storage, second->data, second->size);
        second->data = storage->failed ? NULL : storage->data + first->size;
    }
    first->data = storage->data;
    return storage->failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}
