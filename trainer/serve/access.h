/* access.h: who may use a model's server, as docs/security.md states it. Any thread, once open. */
#pragma once

#include "common/http/http_message.h"
#include "common/wire/secret.h"

/* Each path is NULL if its flag was not given. */
struct access_options {
    const char *listen;
    const char *secret_file, *certificate_file, *key_file;
    bool insecure;
};

/* Starts as {0}. */
struct access {
    struct secret_token token; /* Empty without a secret. */
    bool admits_own_user_only;
    struct buffer certificate, key; /* As text; empty without TLS. */
};

/* Reads the files, and opens the listener unless its address needs more than the options give. Call
 * access_fini whatever the result, and close `*listener` if it was set. */
MUST_USE enum status access_open(struct access *access, const struct access_options *options,
                                 int *listener, struct error *err);
void access_fini(struct access *access);

/* If false, the reply says why. */
bool access_admits(const struct access *access, const struct http_request *request,
                   struct http_reply *reply);
