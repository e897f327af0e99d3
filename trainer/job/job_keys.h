/* job_keys.h: the table of a job file's keys. Each key's tag is its key_effect. */
#pragma once

#include "common/conf/conf.h"

extern const struct conf_key job_keys[];
extern const size_t job_key_count;
