/* data_rig.h: a job with its data files in a scratch folder, for tests of conf, job and data. */
#pragma once

#include "test/unit/unit.h"
#include "trainer/data/feed.h"

struct rig {
    char folder[128];
    char path[512]; /* The last result of rig_path. */
    struct job job;
    const char *kept;
    struct dataset *dataset;
    struct features *features;
};

void rig_init(struct rig *rig);
void rig_fini(struct rig *rig);

/* `name` in the folder; valid until the next call on the rig. */
const char *rig_path(struct rig *rig, const char *name);
const char *rig_write(struct rig *rig, const char *name, struct bytes content);
const char *rig_write_text(struct rig *rig, const char *name, const char *text);
/* Adds one gzip member to the file. */
void rig_append_gzip(struct rig *rig, const char *name, struct bytes content);

/* Writes `yaml` as job.yaml, loads it, and opens its data.train in place of any dataset before. */
MUST_USE enum status rig_open(struct rig *rig, const char *yaml, bool with_labels,
                              const char *keep_column, struct error *err);

/* The id that a field gives to a cell's text. */
uint64_t rig_id(const char *field, const char *text);
uint64_t rig_batch_id(const struct batch *batch, size_t field, size_t row);
