/* session_members.h: how rank 0 changes the members of an elastic job. It holds the job, and has
 * every server begin a new generation on the same tables, at the highest step that any has reached.
 * That refuses whatever the old members still send, and each new one takes up the job as a
 * restarted rank would. */
#pragma once

#include "common/client/session.h"

/* Rank 0, after a survey: whether the members are to change. If so, its workers must end, and
 * session_synchronize makes the change. */
bool session_must_regroup(struct session *session);
/* After a survey in which the servers agree. */
MUST_USE enum status session_regroup(struct session *session, struct error *err);
/* After one in which they do not. If an earlier rank 0 had told only some of them of a change of
 * members or of the next epoch, this tells the others, and is STATUS_AGAIN. */
MUST_USE enum status session_complete_regroup(struct session *session, struct error *err);
/* The members for an OPEN, from the last survey; empty if the job is not elastic. */
struct bytes session_first_members(struct session *session);
/* After STATUS_STALE: whether the job has only changed its members, and lost no step. */
bool session_was_regrouped(struct session *session);
