/* sherd_status.h: turns an inner status and message into the public ones. */
#pragma once

#include "common/base/error.h"
#include "common/client/sherd.h"

enum sherd_status sherd_report(enum status status, const struct error *cause,
                               struct sherd_error *err);
