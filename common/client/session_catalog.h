/* session_catalog.h: finding checkpoints through the servers, whose disks may each know only
 * some. It needs no join. */
#pragma once

#include "common/client/session.h"

/* As session_call, for a request about the directory `dir`. */
MUST_USE enum status session_ask_about(struct session *session, struct message *request,
                                       const char *dir, struct error *err);
/* The newest whole copy of a manifest, into a zeroed `newest`; each server's own is then in
 * session->call. STATUS_END if there is none, and STATUS_CORRUPT if all are damaged. */
MUST_USE enum status session_read_manifest(struct session *session, const char *dir, uint64_t step,
                                           struct manifest *newest, struct error *err);
/* Replaces `steps` with a uint64_t for each checkpoint in `dir`, oldest first. */
MUST_USE enum status session_list(struct session *session, const char *dir, struct buffer *steps,
                                  struct error *err);
typedef enum status (*checkpoint_user)(void *context, const struct manifest *manifest,
                                       struct error *err);
/* Calls `use` with each checkpoint in `dir`, newest first, for as long as it or the manifest
 * turns out STATUS_CORRUPT, and warns of each such if `announce`. With `only_step`, tries that
 * one alone. STATUS_END if there is none to try. */
MUST_USE enum status session_try_checkpoints(struct session *session, const char *dir,
                                             const uint64_t *only_step, bool announce,
                                             checkpoint_user use, void *context, struct error *err);
/* The newest checkpoint in `dir` that has a whole manifest, into a zeroed `newest`. */
MUST_USE enum status session_read_newest(struct session *session, const char *dir,
                                         struct manifest *newest, struct error *err);
