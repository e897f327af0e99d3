/* catalog.h: questions about the checkpoints on this server's disk, which need no job. */
#pragma once

#include "common/shard/request.h"

/* Serves what message_is_for_catalog names. It may take long. Any thread. */
MUST_USE enum status catalog_serve(const char *root, const struct message *request,
                                   struct reply *reply, struct error *err);
