/* listen_and_serve.h: the server's life, from binding its port to a clean stop. */
#pragma once

#include "server/settings.h"

/* Prints "listening on HOST:PORT" when ready, and serves until SIGTERM or SIGINT, or with
 * exit_when_done until its jobs are over. The main thread only. */
MUST_USE enum status listen_and_serve(const struct server_settings *settings, struct error *err);
