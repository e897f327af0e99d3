/* vanished.h: the mark that a job leaves in its directory when it finds its checkpoints gone, since
 * no process that knew of them need outlive it. These calls wait for the disk. */
#pragma once

#include "common/checkpoint/folder.h"

struct vanished {
    uint64_t step;  /* Of the newest checkpoint that was lost. 0 if there is no mark. */
    uint64_t fresh; /* The `fresh` of its run. */
};

MUST_USE enum status vanished_read(const struct folder *dir, struct vanished *mark,
                                   struct error *err);
MUST_USE enum status vanished_write(const struct folder *dir, struct vanished mark,
                                    struct error *err);
MUST_USE enum status vanished_clear(const struct folder *dir, struct error *err);
