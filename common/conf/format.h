/* format.h: settings back to text: one value, or the reference table of all keys. */
#pragma once

#include "common/conf/conf.h"

/* Appends the key's value as one line of YAML, spelled alike for all equal values. Of a record, it
 * leaves out optional keys that are zero, and keys whose `tag` is not the list's. */
void conf_format_value(const struct conf_key *key, const void *settings, struct buffer *out);
/* Appends a Markdown table of the keys. */
void conf_format_reference(const struct conf_key *keys, size_t key_count, struct buffer *out);
