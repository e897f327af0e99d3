#include "common/wire/secret.h"

#include "common/base/file.h"
#include "common/base/memory.h"

#include <openssl/hmac.h>
#include <string.h>

enum {
    /* One recorded handshake lets anybody test guesses, so a password will not do. */
    FILE_BYTES_MIN = 32,
    FILE_BYTES_MAX = 4096
};

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define KEY_LABEL "sherd psk 1"
#define ADVICE "make one with `openssl rand -hex 32`"

static bool is_ascii(const uint8_t *text, size_t size)
{
    uint8_t bits = 0;
    for (size_t i = 0; i < size; i++) {
        bits |= text[i];
    }
    return bits <= INT8_MAX;
}

static bool is_blank(uint8_t byte)
{
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

/* Without what an editor or a paste adds. */
static struct bytes trim(const uint8_t *text, size_t size)
{
    size_t start = size >= strlen(BYTE_ORDER_MARK) &&
                           memcmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0
                       ? strlen(BYTE_ORDER_MARK)
                       : 0;
    while (start < size && is_blank(text[start])) {
        start++;
    }
    while (size > start && is_blank(text[size - 1])) {
        size--;
    }
    return (struct bytes){text + start, size - start};
}

static enum status derive(const char *path, const uint8_t *text, size_t size, struct secret *secret,
                          struct error *err)
{
    if (size > FILE_BYTES_MAX) {
        return FAIL(err, STATUS_INVALID, "the secret file '%s' has over %d bytes; " ADVICE, path,
                    FILE_BYTES_MAX);
    }
    struct bytes kept = trim(text, size);
    /* Raw random bytes can begin or end with a blank by chance, and are no shorter for it. */
    size_t counted = is_ascii(kept.data, kept.size) ? kept.size : size;
    if (counted < FILE_BYTES_MIN) {
        return FAIL(err, STATUS_INVALID,
                    "the secret in '%s' is too short: it has %zu bytes, and needs %d; " ADVICE,
                    path, counted, FILE_BYTES_MIN);
    }
    if (HMAC(EVP_sha256(), KEY_LABEL, (int)strlen(KEY_LABEL), kept.data, kept.size, secret->key,
             NULL) == NULL) {
        return FAIL(err, STATUS_IO, "OpenSSL cannot compute HMAC-SHA256");
    }
    return STATUS_OK;
}

enum status secret_read(const char *path, struct secret *secret, struct error *err)
{
    uint8_t text[FILE_BYTES_MAX + 1];
    size_t size = 0;
    enum status status =
        file_read_start(path, text, sizeof text, &size)
            ? derive(path, text, size, secret, err)
            : FAIL_ERRNO(err, STATUS_INVALID, "cannot read the secret file '%s'", path);
    explicit_bzero(text, sizeof text);
    return status;
}

void secret_wipe(struct secret *secret)
{
    explicit_bzero(secret, sizeof *secret);
}
