/* exporter.h: serves /metrics and /healthz. The main thread calls these. */
#pragma once

#include "server/io_thread.h"

struct exporter;

/* Takes over a listening socket. `threads` has one for each in the settings; they and the service
 * must outlive it. If `out` is set, it must be destroyed, even after a failure. */
MUST_USE enum status exporter_create(int listener, const struct service *service,
                                     struct io_thread *const *threads, struct exporter **out,
                                     struct error *err);
/* Both do nothing with NULL. Tick often: it shows that the thread which accepts is alive. */
void exporter_tick(struct exporter *exporter);
void exporter_destroy(struct exporter *exporter);
