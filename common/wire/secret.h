/* secret.h: the key that a cluster shares, as read from a secret file. Any thread. */
#pragma once

#include "common/base/error.h"

#include <stdint.h>

enum {
    SECRET_KEY_BYTES = 32
};

struct secret {
    uint8_t key[SECRET_KEY_BYTES];
};

/* STATUS_INVALID if the file is unreadable, too short or too long. No message quotes from it. */
MUST_USE enum status secret_read(const char *path, struct secret *secret, struct error *err);
void secret_wipe(struct secret *secret);
