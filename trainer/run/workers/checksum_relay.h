/* checksum_relay.h: brings the checksums of what each rank reads to rank 0, through the first
 * server. A rank reports before it trains on a window of rows, so whatever a save holds is covered.
 * The dataset must take checksums. */
#pragma once

#include "common/client/session.h"
#include "trainer/data/checksums.h"

/* The main thread. Reports all that this rank knows, since a load makes the server forget, and
 * takes what the other ranks and earlier processes have reported. */
MUST_USE enum status checksum_relay_exchange(struct session *session, const struct dataset *dataset,
                                             struct error *err);
/* For feed_options.report, with a struct call of its own as the context. */
MUST_USE enum status checksum_relay_report(void *call, struct bytes list, const _Atomic bool *stop,
                                           struct error *err);
