#include "common/wire/secret.h"

#include "common/base/file.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <string.h>

enum {
    /* One recorded handshake lets anybody test guesses, so a password will not do. */
    FILE_BYTES_MIN = 32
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

/* Leaves the trimmed secret in `token`. Wipe that whatever the result. */
static enum status read_text(const char *path, struct secret_token *token, struct error *err)
{
    size_t size = 0;
    if (!file_read_start(path, token->text, sizeof token->text, &size)) {
        return FAIL_ERRNO(err, STATUS_INVALID, "cannot read the secret file '%s'", path);
    }
    if (size > SECRET_FILE_BYTES_MAX) {
        return FAIL(err, STATUS_INVALID, "the secret file '%s' has over %d bytes; " ADVICE, path,
                    SECRET_FILE_BYTES_MAX);
    }
    struct bytes kept = trim(token->text, size);
    /* Raw random bytes can begin or end with a blank by chance, and are no shorter for it. */
    size_t counted = is_ascii(kept.data, kept.size) ? kept.size : size;
    if (counted < FILE_BYTES_MIN) {
        return FAIL(err, STATUS_INVALID,
                    "the secret in '%s' is too short: it has %zu bytes, and needs %d; " ADVICE,
                    path, counted, FILE_BYTES_MIN);
    }
    memmove(token->text, kept.data, kept.size);
    token->size = kept.size;
    return STATUS_OK;
}

enum status secret_read(const char *path, struct secret *secret, struct error *err)
{
    struct secret_token token;
    enum status status = read_text(path, &token, err);
    if (status == STATUS_OK && HMAC(EVP_sha256(), KEY_LABEL, (int)strlen(KEY_LABEL), token.text,
                                    token.size, secret->key, NULL) == NULL) {
        status = FAIL(err, STATUS_IO, "OpenSSL cannot compute HMAC-SHA256");
    }
    explicit_bzero(&token, sizeof token);
    return status;
}

enum status secret_read_token(const char *path, struct secret_token *token, struct error *err)
{
    TRY(read_text(path, token, err));
    for (size_t i = 0; i < token->size; i++) {
        if (token->text[i] <= ' ' || token->text[i] > '~') {
            return FAIL(err, STATUS_INVALID,
                        "the secret in '%s' is not one word of printable ASCII, so no HTTP header "
                        "can hold it; " ADVICE,
                        path);
        }
    }
    return STATUS_OK;
}

bool secret_token_matches(const struct secret_token *token, struct bytes text)
{
    return text.size == token->size && CRYPTO_memcmp(token->text, text.data, text.size) == 0;
}

void secret_wipe(struct secret *secret)
{
    explicit_bzero(secret, sizeof *secret);
}
