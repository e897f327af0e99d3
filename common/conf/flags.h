/* flags.h: walks a command line. `--name value` and `--name=value` are the same. A flag is never
 * abbreviated, so adding one cannot change what an old command means. */
#pragma once

#include "common/base/error.h"

#include <stdbool.h>
#include <stddef.h>

#define SHERD_VERSION "0.2.0"

/* A list of these ends with a NULL name. */
struct flag {
    const char *name;
    const char *value; /* What the help calls its value, or NULL if it takes none. */
    const char *help;
    /* For the caller: where the value goes, and whether several are gathered there. */
    size_t offset;
    bool repeats;
};

struct arguments {
    char **next;
    int left;
};

struct argument {
    const struct flag *flag; /* NULL for a plain word, which is then the value. */
    const char *value;
};

/* STATUS_END after the last. An unknown flag or a missing value is STATUS_INVALID. */
MUST_USE enum status arguments_next(struct arguments *arguments, const struct flag *flags,
                                    struct argument *argument, struct error *err);
