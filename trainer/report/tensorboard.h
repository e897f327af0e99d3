/* tensorboard.h: scalars in a TensorBoard event file. One thread at a time. */
#pragma once

#include "common/base/error.h"

#include <stdbool.h>
#include <stdint.h>

/* A zeroed one is closed, and takes no notice of what it is given. */
struct tensorboard {
    bool is_open;
    int fd;
};

/* Makes the folder if need be, and a new file in it. */
MUST_USE enum status tensorboard_open(struct tensorboard *log, const char *folder,
                                      struct error *err);
void tensorboard_close(struct tensorboard *log);

/* Skips a value that is not finite. A failure to write is worth a warning, not a job. */
void tensorboard_add(struct tensorboard *log, const char *tag, uint64_t step, double value);
