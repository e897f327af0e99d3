#include "common/wire/tls.h"

#include "common/wire/frame.h"
#include "common/wire/secret.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>

enum {
    INPUT_BYTES = 64 << 10,
    /* Until the handshake is over, most of the input's pages stay untouched. */
    HANDSHAKE_INPUT_BYTES = 2 << 10,
    HELLO_BYTES_MAX = 16 << 10,
    /* The headers of the first record and of the first message in it. */
    OPENING_BYTES = SSL3_RT_HEADER_LENGTH + SSL3_HM_HEADER_LENGTH,
    /* RFC 8446, 5.5, allows AES-GCM 2^24.5 records, and OpenSSL does not count them. */
    RECORDS_PER_KEY = 1 << 16,
};

/* Both hash with SHA-256, as the key demands. */
#define SUITES "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256"
static const uint8_t first_suite[] = {0x13, 0x01};
static const uint8_t identity[] = {'s', 'h', 'e', 'r', 'd'};

struct tls_context {
    struct secret secret;
    enum tls_role role;
    SSL_CTX *ssl;
    BIO_METHOD *transport;
};

struct tls {
    const struct tls_context *context;
    SSL *ssl;
    bool is_open;
    size_t records; /* Sealed under the present key. */
    uint8_t opening[OPENING_BYTES];
    size_t opening_bytes;
    struct buffer *output; /* During a call that has one. */
    uint8_t *input;
    size_t input_start, input_end;
};

/* OpenSSL's view of the network */

static int transport_read(BIO *bio, char *data, size_t size, size_t *got)
{
    struct tls *tls = BIO_get_data(bio);
    *got = MIN_OF(size, tls->input_end - tls->input_start);
    memcpy(data, tls->input + tls->input_start, *got);
    tls->input_start += *got;
    BIO_clear_retry_flags(bio);
    if (*got == 0) {
        BIO_set_retry_read(bio);
    }
    return *got > 0;
}

/* A read has no output. All that it would write is an alert before the connection closes. */
static int transport_write(BIO *bio, const char *data, size_t size, size_t *taken)
{
    struct buffer *output = ((struct tls *)BIO_get_data(bio))->output;
    if (output != NULL) {
        buffer_append(output, data, size);
    }
    *taken = size;
    return output != NULL && !output->failed;
}

static long transport_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

/* The key */

static SSL_SESSION *make_session(SSL *ssl)
{
    const struct secret *secret = SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl));
    SSL_SESSION *session = SSL_SESSION_new();
    if (session == NULL || !SSL_SESSION_set1_master_key(session, secret->key, sizeof secret->key) ||
        !SSL_SESSION_set_cipher(session, SSL_CIPHER_find(ssl, first_suite)) ||
        !SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION)) {
        SSL_SESSION_free(session);
        return NULL;
    }
    return session;
}

static int offer_key(SSL *ssl, const EVP_MD *digest, const uint8_t **name, size_t *name_bytes,
                     SSL_SESSION **session)
{
    (void)digest;
    *name = identity;
    *name_bytes = sizeof identity;
    *session = make_session(ssl);
    return *session != NULL;
}

static int find_key(SSL *ssl, const uint8_t *name, size_t name_bytes, SSL_SESSION **session)
{
    bool is_ours =
        bytes_equal((struct bytes){name, name_bytes}, (struct bytes){identity, sizeof identity});
    *session = is_ours ? make_session(ssl) : NULL;
    return *session != NULL;
}

static const char *take_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return reason != NULL ? reason : "no reason given";
}

/* Only the groups for the key exchange are left to the system's openssl.cnf. */
static bool configure(struct tls_context *context)
{
    SSL_CTX *ssl = context->ssl;
    if (context->role == TLS_CLIENT) {
        SSL_CTX_set_psk_use_session_callback(ssl, offer_key);
        /* No authority is loaded, so every certificate fails. By default, any would pass. */
        SSL_CTX_set_verify(ssl, SSL_VERIFY_PEER, NULL);
    } else {
        SSL_CTX_set_psk_find_session_callback(ssl, find_key);
    }
    SSL_CTX_clear_options(ssl, SSL_OP_ALLOW_NO_DHE_KEX);
    SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF);
    return SSL_CTX_set_app_data(ssl, &context->secret) &&
           SSL_CTX_set_min_proto_version(ssl, TLS1_3_VERSION) &&
           SSL_CTX_set_max_proto_version(ssl, TLS1_3_VERSION) &&
           SSL_CTX_set_ciphersuites(ssl, SUITES) && SSL_CTX_set_num_tickets(ssl, 0) &&
           SSL_CTX_set_max_early_data(ssl, 0) &&
           BIO_meth_set_read_ex(context->transport, transport_read) &&
           BIO_meth_set_write_ex(context->transport, transport_write) &&
           BIO_meth_set_ctrl(context->transport, transport_control);
}

static enum status create_context(const struct secret *secret, enum tls_role role,
                                  struct tls_context **out, struct error *err)
{
    struct tls_context *context = calloc(1, sizeof *context);
    if (context == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    context->role = role;
    context->secret = *secret;
    context->ssl = SSL_CTX_new(role == TLS_CLIENT ? TLS_client_method() : TLS_server_method());
    context->transport = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "sherd");
    if (context->ssl == NULL || context->transport == NULL || !configure(context)) {
        error_set(err, "OpenSSL cannot set up TLS 1.3: %s", take_reason());
        tls_context_destroy(context);
        return STATUS_IO;
    }
    *out = context;
    return STATUS_OK;
}

enum status tls_context_create(const char *secret_file, enum tls_role role,
                               struct tls_context **out, struct error *err)
{
    *out = NULL;
    if (secret_file == NULL) {
        return STATUS_OK;
    }
    struct secret secret;
    enum status status = secret_read(secret_file, &secret, err);
    if (status == STATUS_OK) {
        status = create_context(&secret, role, out, err);
    }
    secret_wipe(&secret);
    return status;
}

enum status tls_context_for_client(const struct tls_context *other, struct tls_context **out,
                                   struct error *err)
{
    *out = NULL;
    return other == NULL ? STATUS_OK : create_context(&other->secret, TLS_CLIENT, out, err);
}

void tls_context_destroy(struct tls_context *context)
{
    if (context != NULL) {
        SSL_CTX_free(context->ssl);
        BIO_meth_free(context->transport);
        secret_wipe(&context->secret);
        free(context);
    }
}

/* Streams */

struct tls *tls_create(const struct tls_context *context)
{
    struct tls *tls = malloc(sizeof *tls + INPUT_BYTES);
    SSL *ssl = SSL_new(context->ssl);
    BIO *bio = BIO_new(context->transport);
    if (tls == NULL || ssl == NULL || bio == NULL) {
        free(tls);
        SSL_free(ssl);
        BIO_free(bio);
        return NULL;
    }
    *tls = (struct tls){.context = context, .ssl = ssl, .input = (uint8_t *)(tls + 1)};
    BIO_set_data(bio, tls);
    BIO_set_init(bio, 1);
    SSL_set_bio(ssl, bio, bio);
    (context->role == TLS_CLIENT ? SSL_set_connect_state : SSL_set_accept_state)(ssl);
    return tls;
}

void tls_destroy(struct tls *tls)
{
    if (tls != NULL) {
        SSL_free(tls->ssl);
        free(tls);
    }
}

void *tls_space(struct tls *tls, size_t *size)
{
    *size = tls->is_open ? INPUT_BYTES : HANDSHAKE_INPUT_BYTES;
    return tls->input;
}

void tls_received(struct tls *tls, size_t size)
{
    tls->input_start = 0;
    tls->input_end = size;
    for (size_t i = 0; i < size && tls->opening_bytes < OPENING_BYTES; i++) {
        tls->opening[tls->opening_bytes++] = tls->input[i];
    }
}

/* OpenSSL fills as much memory as a hello claims to need, up to 128 KiB, before it has come. */
static bool opens_with_small_hello(const uint8_t opening[OPENING_BYTES])
{
    const uint8_t *hello = opening + SSL3_RT_HEADER_LENGTH;
    return opening[0] == SSL3_RT_HANDSHAKE &&
           (opening[3] << 8 | opening[4]) >= SSL3_HM_HEADER_LENGTH &&
           (hello[1] << 16 | hello[2] << 8 | hello[3]) <= HELLO_BYTES_MAX;
}

static enum status check_opening(const struct tls *tls, struct error *err)
{
    bool is_server = tls->context->role == TLS_SERVER;
    if (memcmp(tls->opening, FRAME_MAGIC, strlen(FRAME_MAGIC)) == 0) {
        return is_server ? FAIL(err, STATUS_PROTOCOL,
                                "the server needs a secret, and the client has none; give it "
                                "the server's, in cluster.secret_file or --secret-file")
                         : FAIL(err, STATUS_INVALID,
                                "it has no secret, and this client has one; start it with the "
                                "same --secret-file");
    }
    if (is_server && tls->opening_bytes == OPENING_BYTES && !opens_with_small_hello(tls->opening)) {
        return FAIL(err, STATUS_INVALID, "the peer does not speak sherd's protocol");
    }
    return STATUS_OK;
}

enum status tls_handshake(struct tls *tls, struct buffer *out, struct error *err)
{
    TRY(check_opening(tls, err));
    ERR_clear_error();
    tls->output = out;
    int result = SSL_do_handshake(tls->ssl);
    tls->output = NULL;
    if (SSL_get_error(tls->ssl, result) == SSL_ERROR_WANT_READ) {
        return STATUS_AGAIN;
    }
    tls->is_open = result == 1 && SSL_session_reused(tls->ssl);
    return tls->is_open ? STATUS_OK
                        : FAIL(err, STATUS_INVALID,
                               "the TLS handshake failed (%s); both ends need the same secret",
                               take_reason());
}

bool tls_is_open(const struct tls *tls)
{
    return tls->is_open;
}

enum status tls_read(struct tls *tls, void *data, size_t *size, struct error *err)
{
    ASSERT(tls->is_open);
    ERR_clear_error();
    switch (SSL_get_error(tls->ssl, SSL_read_ex(tls->ssl, data, *size, size))) {
    case SSL_ERROR_NONE:
        return STATUS_OK;
    case SSL_ERROR_WANT_READ:
        return STATUS_AGAIN;
    case SSL_ERROR_ZERO_RETURN:
        return FAIL(err, STATUS_IO, "it closed the connection");
    default:
        tls->is_open = false;
        return FAIL(err, STATUS_CORRUPT, "the stream was damaged on the way (%s)", take_reason());
    }
}

bool tls_seal(struct tls *tls, struct bytes plain, struct buffer *out)
{
    ASSERT(tls->is_open);
    tls->records += plain.size / SSL3_RT_MAX_PLAIN_LENGTH + 1;
    if (tls->records > RECORDS_PER_KEY && SSL_key_update(tls->ssl, SSL_KEY_UPDATE_NOT_REQUESTED)) {
        tls->records = 0;
    }
    tls->output = out;
    bool is_sealed = SSL_write_ex(tls->ssl, plain.data, plain.size, &(size_t){0});
    tls->output = NULL;
    return is_sealed;
}
