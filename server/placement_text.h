/* placement_text.h: a job's placement, as `pserver status` shows it. */
#pragma once

#include "common/base/json.h"
#include "common/wire/message.h"

/* JSON's null for a job that has none. */
json_t *placement_json(const struct job_summary *job);
/* Prints nothing for such a job, or for one that has a single server. */
void placement_print(const struct job_summary *job);
/* The count of shards that the job's own number is among. */
uint64_t placement_shards(const struct job_summary *job);
