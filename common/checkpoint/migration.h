/* migration.h: brings the settings of an older checkpoint up to date. No I/O; any thread. */
#pragma once

#include "common/base/memory.h"

/* Appends a version 1 checkpoint's settings and, if a trainer wrote them, each key that came later
 * with the value that says how the checkpoint was trained. */
void migrate_settings(struct bytes settings, struct buffer *out);
