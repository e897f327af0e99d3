#include "common/shard/copy_stream.h"

#include "common/base/text.h"

enum status copy_stream_ask_peers(void *peers, size_t server, const struct message *request,
                                  const struct message **reply, struct error *err)
{
    enum status status = peer_set_call(peers, server, request, reply, err);
    return status == STATUS_UNAVAILABLE ? FAIL_WRAP(err, status, "cannot fetch a share") : status;
}

/* `size` is 0 if the server lacks the file. */
static enum status fetch_excerpt(struct copy_stream *stream, uint64_t *size, struct error *err)
{
    const struct message *reply;
    stream->left = (struct bytes){0};
    TRY(stream->ask(stream->context, stream->server, &stream->request, &reply, err));
    stream->left = reply->rows_reply.excerpt;
    stream->request.catalog.read_rows.offset += stream->left.size;
    *size = reply->rows_reply.file_bytes;
    return STATUS_OK;
}

static enum status read_copy(void *context, void *data, size_t size, size_t *got, struct error *err)
{
    struct copy_stream *stream = context;
    for (*got = 0; *got < size;) {
        if (stream->left.size == 0) {
            uint64_t file_bytes;
            TRY(fetch_excerpt(stream, &file_bytes, err));
            stream->has_missed |= file_bytes == 0;
        }
        size_t part = MIN_OF(size - *got, stream->left.size);
        if (part == 0) {
            break;
        }
        memcpy((uint8_t *)data + *got, stream->left.data, part);
        stream->left =
            (struct bytes){(const uint8_t *)stream->left.data + part, stream->left.size - part};
        *got += part;
    }
    return STATUS_OK;
}

static enum status turn_to_next_copy(void *context, uint64_t offset, uint64_t *size,
                                     const char **server, struct error *err)
{
    struct copy_stream *stream = context;
    struct read_rows_request *request = &stream->request.catalog.read_rows;
    struct copy_source source;
    bool has_tried = stream->next_source > 0;
    while (stream->next_source < stream->from.sources.size / sizeof source) {
        memcpy(&source,
               (const uint8_t *)stream->from.sources.data + stream->next_source++ * sizeof source,
               sizeof source);
        if (source.share != request->shard || source.identity == stream->own_identity) {
            continue;
        }
        stream->server = source.server;
        request->offset = offset;
        TRY(fetch_excerpt(stream, size, err));
        if (*size > 0) {
            stream->has_fetched = true;
            *server = texts_at(stream->from.addresses, source.server);
            return STATUS_OK;
        }
    }
    stream->has_missed |= !has_tried;
    return STATUS_END;
}

enum status copy_stream_open(struct copy_stream *stream, struct rows_file *file,
                             const struct folder *own_dir, const struct rows_key *key,
                             struct error *err)
{
    const struct manifest *manifest = key->manifest;
    struct base_entry entry = manifest_chain_file(manifest, key->shard, key->table, key->index);
    stream->next_source = 0;
    stream->request =
        (struct message){.type = MESSAGE_READ_ROWS,
                         .catalog.read_rows = {manifest->step, entry.save_id, .shard = key->shard}};
    TEXT_COPY(stream->request.catalog.dir, stream->dir);
    TEXT_COPY(stream->request.catalog.read_rows.table, manifest->schema.tables[key->table].name);
    struct folder none = {.fd = -1};
    TEXT_COPY(none.path, stream->dir);
    struct rows_source source = {turn_to_next_copy, read_copy, stream, stream->dir};
    return rows_file_open_any(file, own_dir != NULL ? own_dir : &none, source, key, err);
}
