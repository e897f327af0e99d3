/* format.h: a setting's value, back to text. */
#pragma once

#include "common/conf/conf.h"

/* Appends the key's value as one line of YAML, spelled alike for all equal values. Of a record, it
 * leaves out optional keys that are zero, and keys whose `tag` is not the list's. */
void conf_format_value(const struct conf_key *key, const void *settings, struct buffer *out);
