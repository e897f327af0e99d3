/* data_changes.h: the checksums of a trainer's files, into its checkpoints and out of them. They
 * are taken of the training files, and under early stopping of the eval files. Under data.watch
 * there are none. The main thread only. */
#pragma once

#include "common/checkpoint/manifest.h"

struct trainer;

/* Once the datasets are open. */
MUST_USE enum status data_changes_start(struct trainer *trainer, struct error *err);
/* Every rank, with the checkpoint that it would go on from, before it describes its settings: an
 * edited file changes dataset_identity, and so the settings. Sets the trainer's `changed_file`. */
MUST_USE enum status data_changes_find(struct trainer *trainer, const struct manifest *manifest,
                                       struct error *err);
/* For session_hooks.checksums. */
MUST_USE enum status data_changes_encode(void *context, struct buffer *out, struct error *err);
