/* checkpoint_facts.h: what `inspect` and `checkpoints` both say of a checkpoint. */
#pragma once

#include "common/base/json.h"
#include "common/base/text.h"
#include "common/checkpoint/manifest.h"

/* When it was saved, in UTC. */
struct short_text facts_time(const struct manifest *manifest);
void facts_add_json(struct json *event, const struct manifest *manifest);
