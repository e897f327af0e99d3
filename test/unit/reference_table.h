/* reference_table.h: writes the table of keys in docs/job.md. */
#pragma once

#include "common/conf/conf.h"

/* Appends it as Markdown. */
void reference_table(const struct conf_key *keys, size_t key_count, struct buffer *out);
