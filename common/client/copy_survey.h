/* copy_survey.h: asking the servers where the copies of a checkpoint's shares are, and reading them
 * there. It needs no join. One thread at a time. */
#pragma once

#include "common/client/copy_map.h"
#include "common/client/session.h"
#include "common/shard/copy_stream.h"

/* Starts as {0}, and must stay in place. */
struct copy_survey {
    struct session *session;
    const char *dir;
    uint64_t step, save_id;
    uint64_t folder_step; /* Where the files are read: `step`, until that is pruned. */
    struct copy_map map;
    struct buffer addresses; /* Of the map's servers. Empty if the shard is embedded. */
    struct buffer sources;   /* Of all shares. */
    struct buffer outline;   /* The manifest with only what names its files. */
    struct dialer dialer;
    struct peer_set former;
    struct copy_stream stream;
};

/* Replaces what `survey` holds. If the job's servers have no whole copy of some share, those that
 * saved the checkpoint are asked too. `dir` must stay. */
MUST_USE enum status copy_survey_take(struct copy_survey *survey, struct session *session,
                                      const char *dir, const struct manifest *manifest,
                                      struct error *err);
void copy_survey_fini(struct copy_survey *survey);

struct copy_sources copy_survey_sources(const struct copy_survey *survey);
/* NULL if the shard is embedded. */
const char *copy_survey_address(const struct copy_survey *survey, size_t server);

/* As rows_file_open, through the servers. It surveys `key`'s checkpoint, unless that was the last.
 * One file is open at a time. */
MUST_USE enum status copy_survey_open(struct copy_survey *survey, struct session *session,
                                      const char *dir, struct rows_file *file,
                                      const struct rows_key *key, struct error *err);
