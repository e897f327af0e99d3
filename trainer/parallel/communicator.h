/* communicator.h: runs collectives among a process's GPUs, and those of other processes.
 *
 * Each place calls from one thread of its own, which also disconnects it. The first failure on any
 * place ends every wait, and every later call fails with it. */
#pragma once

#include "common/base/thread.h"
#include "trainer/device/device.h"

struct communicator {
    /* Set by the caller before communicator_init. Place p has the rank first_rank + p. */
    struct device *const *devices;
    size_t places, ranks, first_rank;
    bool connects; /* Otherwise there is one rank, which does without NCCL. */
    struct communicator_id id;
    struct lookout lookout; /* Without a `look`, the timeout bounds all waiting. */

    struct monitor monitor; /* Guards the rest. */
    size_t arrived;
    uint64_t meetings;
    enum status status;
    struct error error;
};

void communicator_init(struct communicator *communicator);
/* Once all places have disconnected. */
void communicator_fini(struct communicator *communicator);

MUST_USE enum status communicator_connect(struct communicator *communicator, size_t place,
                                          uint64_t timeout_ms, struct error *err);
/* All ranks pass the same list, whose spans do not overlap. */
MUST_USE enum status communicator_run(struct communicator *communicator, size_t place,
                                      const struct collective *list, size_t count,
                                      uint64_t timeout_ms, struct error *err);

/* Ends the place's part. Ranks on one machine must do so at about the same time. */
void communicator_disconnect(struct communicator *communicator, size_t place);

/* Any thread. Keeps `status` and its message, unless a failure came before. */
void communicator_abort(struct communicator *communicator, enum status status,
                        const struct error *cause);
