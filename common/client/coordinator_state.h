/* coordinator_state.h: the inside of a coordinator. coordinator.c keeps the members, moves.c moves
 * partitions, and resizing.c keeps the list of wanted servers. */
#pragma once

#include "common/client/coordinator.h"

enum move_stage {
    STAGE_HEARING, /* It looks for the highest placement, and gives no orders yet. */
    STAGE_STEADY,
    /* A move. */
    STAGE_COPYING,   /* While the job trains, in passes that each take what the last one missed. */
    STAGE_GATING,    /* Each server closes its gate on the first step that it has not begun. */
    STAGE_SEALING,   /* All go on to the latest of those gates. */
    STAGE_LAST_PASS, /* The job stands still. */
};

struct known_server {
    bool is_down;
    char cause[256];
    bool has_report;
    struct place_report report; /* What it points to is gone. */
    bool has_stored;            /* A placement; so if it has none now, it has restarted. */
    bool is_emptied;            /* It has, and is still a member. */
    uint64_t asked_ms, asked_round;

    size_t gain;   /* Partitions that the move gives it. */
    uint64_t task; /* The number of the pass, or of the shedding, that it was last given. */
    bool is_done;  /* With that. */
};

struct coordinator {
    struct coordinator_options options;
    enum move_stage stage;
    struct placement latest, confirmed;
    struct buffer encoded; /* `latest`. */
    uint64_t round;        /* Counts the changes to what a PLACE says. */
    uint64_t now_ms, wall_us;
    bool places_anew, awaits_new_placement;
    uint64_t lost_ms; /* When a server was last dropped. */

    /* The move. */
    struct placement target;
    struct buffer encoded_target;
    uint64_t planned_for; /* A hash of what needed no move. */
    size_t moving, failures;
    uint64_t retry_ms;
    uint64_t task, passes, pass_ms, stage_ms, begun_ms;
    uint64_t gate, sealed_ms, gate_patience_ms;
    bool is_saving, has_waited_for_save;

    uint64_t resize_ms, save_due_ms;
    struct known_server servers[SERVERS_MAX];
};

static inline bool is_member(const struct coordinator *coordinator, size_t slot)
{
    return placement_has_role(&coordinator->latest, slot, ROLE_MEMBER);
}

static inline const char *address_of(const struct coordinator *coordinator, size_t slot)
{
    return placement_address(&coordinator->latest, slot);
}

/* Makes what has been changed in `latest` a version. That ends any move, and opens the gates. */
void coordinator_publish(struct coordinator *coordinator);
/* The same if a server has gained a partition. */
void coordinator_publish_layout(struct coordinator *coordinator);
void coordinator_enter(struct coordinator *coordinator, enum move_stage stage);
/* Whether the server has answered the orders that now stand. */
bool coordinator_is_heard(const struct coordinator *coordinator, size_t slot);
/* Sets is_available[slots]: the wanted servers that are members, or could become members now. */
size_t coordinator_find_available(const struct coordinator *coordinator, bool *is_available);
