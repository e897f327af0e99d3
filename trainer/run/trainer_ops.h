/* trainer_ops.h: what differs between the two kinds of trainer. trainer.c takes either through the
 * same steps. */
#pragma once

#include "trainer/run/workers/device_worker.h"

struct trainer_ops {
    const struct mode *sync_mode, *async_mode; /* The first is for CPUs. */
    const char *async_lag;   /* For the log: how old the parameters are that a batch sees. */
    const char *park_notice; /* For the log: why a shard may ask for a last save. */
};

extern const struct trainer_ops multi_trainer, dist_multi_trainer;
