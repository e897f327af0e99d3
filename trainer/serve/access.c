#include "trainer/serve/access.h"

#include "common/base/file.h"
#include "common/wire/listener.h"
#include "common/wire/peer_user.h"

#include <string.h>

enum {
    PEM_BYTES_MAX = 256 << 10
};

#define BEARER "Bearer"

static enum status read_pem(const char *flag, const char *path, const char *marker,
                            struct buffer *out, struct error *err)
{
    if (!buffer_reserve(out, PEM_BYTES_MAX + 1)) {
        return FAIL_NO_MEMORY(err);
    }
    if (!file_read_start(path, out->data, PEM_BYTES_MAX, &out->size)) {
        return FAIL_ERRNO(err, STATUS_INVALID, "%s: cannot read '%s'", flag, path);
    }
    out->data[out->size] = '\0';
    if (strstr(buffer_text(out), marker) == NULL) {
        return FAIL(err, STATUS_INVALID, "%s: '%s' has no %s in PEM", flag, path, marker);
    }
    return STATUS_OK;
}

enum status access_open(struct access *access, const struct access_options *options, int *listener,
                        struct error *err)
{
    bool has_secret = options->secret_file != NULL;
    bool has_tls = options->certificate_file != NULL;
    if (has_tls != (options->key_file != NULL)) {
        return FAIL(err, STATUS_INVALID, "--tls-cert and --tls-key need each other");
    }
    if (has_secret) {
        TRY(secret_read_token(options->secret_file, &access->token, err));
    }
    if (has_tls) {
        TRY(read_pem("--tls-cert", options->certificate_file, "CERTIFICATE", &access->certificate,
                     err));
        TRY(read_pem("--tls-key", options->key_file, "PRIVATE KEY", &access->key, err));
    }
    const char *risk = has_secret ? "overhear the secret; pass --tls-cert and --tls-key, or "
                                    "--insecure if you trust the network"
                                  : "use the model; pass --secret-file, --tls-cert and --tls-key, "
                                    "or --insecure if you trust the network";
    bool may_be_public = options->insecure || (has_secret && has_tls);
    TRY(listener_open(options->listen, may_be_public ? NULL : risk, listener, err));
    access->admits_own_user_only = !has_secret && !options->insecure;
    return access->admits_own_user_only ? peer_user_open(*listener, err) : STATUS_OK;
}

void access_fini(struct access *access)
{
    explicit_bzero(&access->token, sizeof access->token);
    if (access->key.size > 0) {
        explicit_bzero(access->key.data, access->key.size);
    }
    buffer_fini(&access->key);
    buffer_fini(&access->certificate);
}

static bool admits_user(const struct http_request *request, struct http_reply *reply)
{
    struct error cause;
    if (!request->is_known && peer_user_admit(request->fd, &cause) != STATUS_OK) {
        http_fail(reply, HTTP_FORBIDDEN, "%s", cause.message);
        return false;
    }
    /* The user's browser would pass for the user, whatever site's page it runs. */
    if (http_header(request, "Origin") != NULL) {
        http_fail(reply, HTTP_FORBIDDEN,
                  "with no secret, it admits no request from a web page, which has an Origin");
        return false;
    }
    return true;
}

static bool admits_token(const struct secret_token *token, const struct http_request *request,
                         struct http_reply *reply)
{
    const char *text = http_header(request, "Authorization");
    if (text == NULL || strncasecmp(text, BEARER " ", strlen(BEARER " ")) != 0) {
        http_fail(reply, HTTP_UNAUTHORIZED, "send the header 'Authorization: " BEARER " SECRET'");
    } else {
        text += strlen(BEARER) + strspn(text + strlen(BEARER), " ");
        size_t size = strlen(text);
        while (size > 0 && (text[size - 1] == ' ' || text[size - 1] == '\t')) {
            size--;
        }
        if (secret_token_matches(token, (struct bytes){text, size})) {
            return true;
        }
        http_fail(reply, HTTP_UNAUTHORIZED, "the bearer token is not the server's secret");
    }
    http_set_header(reply, "WWW-Authenticate", BEARER);
    return false;
}

bool access_admits(const struct access *access, const struct http_request *request,
                   struct http_reply *reply)
{
    if (access->admits_own_user_only) {
        return admits_user(request, reply);
    }
    return access->token.size == 0 || admits_token(&access->token, request, reply);
}
