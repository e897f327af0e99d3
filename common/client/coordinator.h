/* coordinator.h: how rank 0 keeps a job's placement: it drops the servers that are lost, has their
 * partitions copied again, and resizes the job. It is a state machine with no I/O but the log, no
 * clock and no lock, so tests can drive it through any order of events.
 *
 * Its owner sends each server the PLACE and the task that are due, one of each at a time, and hands
 * in the replies. A PLACE says all that is wanted of a server, and its reply all that matters of
 * it, so a new rank 0 needs nothing from the old one. */
#pragma once

#include "common/wire/message.h"
#include "common/wire/placement.h"

struct coordinator;

struct coordinator_options {
    uint64_t replicas, failover_ms;
    uint64_t version_min; /* Its versions are above this one. */
    bool saves;           /* The job has a checkpoint.dir. */
    /* The addresses in `known` are this process's own, and replace those of the servers' copies. */
    bool has_own_addresses;
};

/* `known` is the highest placement that was found, or version 0 with the wanted servers. NULL if
 * out of memory. */
struct coordinator *coordinator_create(const struct placement *known,
                                       const struct coordinator_options *options);
void coordinator_destroy(struct coordinator *coordinator);

/* The newest, whose slots the calls below go by. */
const struct placement *coordinator_latest(const struct coordinator *coordinator);
/* The one in effect: every server that it keeps has stored it. */
const struct placement *coordinator_confirmed(const struct coordinator *coordinator);

/* `cause` says why the server counts as down, or is NULL if it does not. */
void coordinator_set_down(struct coordinator *coordinator, size_t slot, const char *cause);
/* The tables are about to be loaded, so partitions may go anywhere without being moved. */
void coordinator_place_anew(struct coordinator *coordinator);
/* Whether that, if it was asked for, has taken effect. */
bool coordinator_is_settled(const struct coordinator *coordinator);

bool coordinator_is_moving(const struct coordinator *coordinator);

/* A save that is running puts off the end of a move. */
void coordinator_begin_save(struct coordinator *coordinator);
/* `is_saved`: there is a checkpoint that the confirmed placement's servers have written. */
void coordinator_end_save(struct coordinator *coordinator, bool is_saved);
/* After a resize: the servers that have left may hold the only copies of the last checkpoint. */
bool coordinator_wants_save(const struct coordinator *coordinator);

/* Call it after any of the other events, and every few milliseconds. `wall_us` keeps the versions
 * of one rank 0 above those that another has left unfinished. */
void coordinator_step(struct coordinator *coordinator, uint64_t now_ms, uint64_t wall_us);

/* Each is false if nothing is due. A request points into the coordinator, until its next step. */
bool coordinator_next_place(struct coordinator *coordinator, size_t slot, struct message *request);
bool coordinator_next_task(struct coordinator *coordinator, size_t slot, struct message *request);
/* A request that was given up on ends with a reply of STATUS_MOVED. */
void coordinator_end_place(struct coordinator *coordinator, size_t slot,
                           const struct message *reply);
void coordinator_end_task(struct coordinator *coordinator, size_t slot,
                          const struct message *reply);
