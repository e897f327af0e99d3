/* stage.h: lays a step's slices side by side in pinned memory, as one batch, with their entries
 * grouped by id. staging.h says which threads may call. */
#pragma once

#include "trainer/device/cuda/gpu.h"

extern const struct staging_ops cuda_staging;

/* slot_fini is safe after a failure. */
MUST_USE bool slot_init(struct slot *slot, const struct device_layout *layout);
void slot_fini(struct slot *slot);

/* Stages the device's input in the first slot, as its only slice. */
void stage_batch(struct gpu *gpu);
/* Fills in what the device's step needs to know of a slot that has been uploaded. */
void stage_describe(struct gpu *gpu, const struct slot *slot);
/* Where a slice starts among a view's rows. The count of slices gives their end. */
size_t stage_first_row(const struct gpu *gpu, const struct slot *slot, size_t slice,
                       const struct view *view);
