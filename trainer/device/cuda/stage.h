/* stage.h: packs a batch into pinned memory, so that it crosses the bus in one copy. Of the tables,
 * only the batch's distinct rows go along. */
#pragma once

#include "trainer/device/cuda/gpu.h"

/* Makes room for the whole step, and queues the upload of its batch. */
void stage_batch(struct gpu *gpu);
/* Groups the batch's entries by id, and queues their upload. */
void stage_index(struct gpu *gpu);
