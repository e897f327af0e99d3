/* secret.h: the key that a cluster shares, as read from a secret file. Any thread. */
#pragma once

#include "common/base/memory.h"

enum {
    SECRET_KEY_BYTES = 32,
    SECRET_FILE_BYTES_MAX = 4096
};

struct secret {
    uint8_t key[SECRET_KEY_BYTES];
};

/* STATUS_INVALID if the file is unreadable, too short or too long. No message quotes from it. */
MUST_USE enum status secret_read(const char *path, struct secret *secret, struct error *err);
void secret_wipe(struct secret *secret);

/* The secret itself, for clients that send it in an HTTP header. */
struct secret_token {
    uint8_t text[SECRET_FILE_BYTES_MAX + 1];
    size_t size;
};

/* As secret_read, and the secret must be one word of printable ASCII. */
MUST_USE enum status secret_read_token(const char *path, struct secret_token *token,
                                       struct error *err);
/* Its time does not tell how much of `text` is right. */
bool secret_token_matches(const struct secret_token *token, struct bytes text);
