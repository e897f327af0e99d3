/* session_verify.h: having the servers read every copy of a checkpoint. It needs no join. */
#pragma once

#include "common/client/copy_survey.h"

/* Starts as {0}. */
struct verify_result {
    /* A line for each damaged copy of a file, and for each file that has no copy. */
    struct buffer damage;
    bool has_loss; /* Some file has no whole copy. */
    struct error first_loss;
};

/* Damage is no failure here. The survey's map learns of it. Free `verdict->damage`, whatever the
 * result. */
MUST_USE enum status session_verify_copies(struct copy_survey *survey,
                                           struct verify_result *verdict, struct error *err);
/* STATUS_CORRUPT unless every file has a whole copy. */
MUST_USE enum status session_verify(struct session *session, const char *dir,
                                    const struct manifest *manifest, struct error *err);
