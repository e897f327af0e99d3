/* checkpoint_facts.h: what `inspect` and `checkpoints` both say of a checkpoint. */
#pragma once

#include "common/base/json.h"
#include "common/base/text.h"
#include "common/checkpoint/manifest.h"

/* When it was saved, in UTC. */
struct short_text facts_time(const struct manifest *manifest);
json_t *facts_json(const struct manifest *manifest);
