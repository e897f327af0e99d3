#include "common/base/log.h"
#include "common/base/text.h"
#include "common/client/balance.h"
#include "common/client/moves.h"
#include "common/client/resizing.h"

#include <stdlib.h>

enum {
    POLL_MS = 100,
    GATED_POLL_MS = 5,
    SAVE_RETRY_MS = 10000
};

static void start_from(struct coordinator *coordinator, const struct placement *known)
{
    coordinator->confirmed = coordinator->latest = *known;
    coordinator->round++;
    for (size_t slot = 0; slot < known->slots; slot++) {
        coordinator->servers[slot] = (struct known_server){
            .has_stored = known->version != 0 && is_member(coordinator, slot)};
    }
}

struct coordinator *coordinator_create(const struct placement *known,
                                       const struct coordinator_options *options)
{
    struct coordinator *coordinator = calloc(1, sizeof *coordinator);
    if (coordinator == NULL) {
        return NULL;
    }
    coordinator->options = *options;
    /* So no later step can run out of memory. */
    if (!buffer_reserve(&coordinator->encoded, sizeof *known) ||
        !buffer_reserve(&coordinator->encoded_target, sizeof *known)) {
        coordinator_destroy(coordinator);
        return NULL;
    }
    start_from(coordinator, known);
    return coordinator;
}

void coordinator_destroy(struct coordinator *coordinator)
{
    if (coordinator != NULL) {
        buffer_fini(&coordinator->encoded);
        buffer_fini(&coordinator->encoded_target);
        free(coordinator);
    }
}

const struct placement *coordinator_latest(const struct coordinator *coordinator)
{
    return &coordinator->latest;
}

const struct placement *coordinator_confirmed(const struct coordinator *coordinator)
{
    return &coordinator->confirmed;
}

void coordinator_set_down(struct coordinator *coordinator, size_t slot, const char *cause)
{
    struct known_server *server = &coordinator->servers[slot];
    server->is_down = cause != NULL;
    if (server->is_down) {
        server->has_report = false;
        TEXT_COPY(server->cause, cause);
    }
}

void coordinator_place_anew(struct coordinator *coordinator)
{
    coordinator->places_anew = true;
}

bool coordinator_is_settled(const struct coordinator *coordinator)
{
    return !coordinator->places_anew && !coordinator->awaits_new_placement;
}

bool coordinator_is_moving(const struct coordinator *coordinator)
{
    return coordinator->stage > STAGE_STEADY;
}

void coordinator_begin_save(struct coordinator *coordinator)
{
    coordinator->is_saving = true;
}

static bool awaits_save(const struct coordinator *coordinator)
{
    return coordinator->stage != STAGE_HEARING &&
           coordinator->latest.resize_state == RESIZE_SAVING &&
           coordinator->confirmed.version == coordinator->latest.version;
}

void coordinator_end_save(struct coordinator *coordinator, bool is_saved)
{
    coordinator->is_saving = false;
    if (awaits_save(coordinator) && is_saved) {
        coordinator->latest.resize_state = RESIZE_DONE;
        coordinator_publish(coordinator);
    } else if (awaits_save(coordinator)) {
        coordinator->save_due_ms = coordinator->now_ms + SAVE_RETRY_MS;
    }
}

bool coordinator_wants_save(const struct coordinator *coordinator)
{
    return awaits_save(coordinator) && coordinator->now_ms >= coordinator->save_due_ms;
}

/* A placement that took effect is on every server that it kept, so one of those that have answered
 * has it, or a later one. */
static bool has_heard_enough(const struct coordinator *coordinator)
{
    const struct placement *latest = &coordinator->latest;
    bool is_unheard[SERVERS_MAX] = {0};
    size_t unheard = 0;
    for (size_t slot = 0; slot < latest->slots; slot++) {
        const struct known_server *server = &coordinator->servers[slot];
        is_unheard[slot] = is_member(coordinator, slot) && !server->has_report;
        unheard += is_unheard[slot];
        if (is_unheard[slot] && !server->is_down) {
            return false;
        }
    }
    return unheard < coordinator->options.replicas &&
           (latest->version == 0 || placement_survives(latest, is_unheard));
}

static void place_first(struct coordinator *coordinator)
{
    bool is_available[SERVERS_MAX];
    for (size_t slot = 0; slot < coordinator->latest.slots; slot++) {
        is_available[slot] = coordinator->servers[slot].has_report;
    }
    balance_anew(&coordinator->latest, is_available);
    coordinator_publish_layout(coordinator);
}

static void take_over(struct coordinator *coordinator)
{
    coordinator->latest.replicas = coordinator->options.replicas;
    coordinator->resize_ms = coordinator->now_ms;
    if (coordinator->latest.version == 0) {
        place_first(coordinator);
    } else {
        coordinator_publish(coordinator);
    }
}

/* A resize stays where it is: its servers have yet to show that they are large enough. */
static void place_anew(struct coordinator *coordinator)
{
    struct placement *latest = &coordinator->latest;
    bool is_available[SERVERS_MAX];
    coordinator_find_available(coordinator, is_available);
    for (size_t slot = 0; slot < latest->slots && latest->resize_state == RESIZE_MOVING; slot++) {
        is_available[slot] = is_member(coordinator, slot);
    }
    coordinator->target = *latest;
    balance_anew(latest, is_available);
    if (memcmp(latest->owners, coordinator->target.owners, sizeof latest->owners) != 0) {
        coordinator_publish_layout(coordinator);
    } else if (coordinator->stage != STAGE_STEADY) {
        coordinator_publish(coordinator);
    }
    coordinator->places_anew = false;
    coordinator->awaits_new_placement = true;
}

static void drop(struct coordinator *coordinator, size_t slot)
{
    struct known_server *server = &coordinator->servers[slot];
    placement_drop(&coordinator->latest, slot);
    if (server->is_down || server->is_emptied) {
        log_warning("server %s is lost (%s); the job goes on with the replicas of its rows",
                    address_of(coordinator, slot),
                    server->is_down ? server->cause : "it has restarted");
    } else {
        log_info("server %s is stopping; the job goes on with the replicas of its rows",
                 address_of(coordinator, slot));
    }
    server->has_stored = server->is_emptied = false;
    coordinator->lost_ms = coordinator->now_ms;
}

/* Sets is_gone[slots] to the members that hold no rows that can be reached, and counts them. */
static size_t find_lost(const struct coordinator *coordinator, bool *is_gone)
{
    size_t count = 0;
    for (size_t slot = 0; slot < coordinator->latest.slots; slot++) {
        const struct known_server *server = &coordinator->servers[slot];
        is_gone[slot] = is_member(coordinator, slot) && (server->is_down || server->is_emptied);
        count += is_gone[slot];
    }
    return count;
}

/* Where the replicas cannot stand in, a restarted server stays a member. It is given the placement,
 * says that it has no rows, and so the job rolls back. */
static void keep_emptied(struct coordinator *coordinator)
{
    for (size_t slot = 0; slot < coordinator->latest.slots; slot++) {
        struct known_server *server = &coordinator->servers[slot];
        if (server->is_emptied) {
            server->has_stored = server->is_emptied = false;
            server->asked_round = 0;
        }
    }
}

static void fail_over(struct coordinator *coordinator)
{
    struct placement *latest = &coordinator->latest;
    bool is_gone[SERVERS_MAX] = {0};
    size_t count = find_lost(coordinator, is_gone);
    if (count > 0 && !placement_survives(latest, is_gone)) {
        keep_emptied(coordinator);
        count = find_lost(coordinator, is_gone);
        if (!placement_survives(latest, is_gone)) {
            return;
        }
    }
    for (size_t slot = 0; slot < latest->slots; slot++) {
        const struct known_server *server = &coordinator->servers[slot];
        if (is_member(coordinator, slot) && !is_gone[slot] && server->has_report &&
            server->report.is_leaving) {
            is_gone[slot] = true;
            is_gone[slot] = placement_survives(latest, is_gone);
            count += is_gone[slot];
        }
    }
    for (size_t slot = 0; slot < latest->slots; slot++) {
        if (is_gone[slot]) {
            drop(coordinator, slot);
        }
    }
    if (count > 0) {
        coordinator_publish(coordinator);
    }
}

/* A server that has just given up its last partition must know too, if it can be told: a new rank 0
 * might otherwise find only old placements. */
static void confirm(struct coordinator *coordinator)
{
    const struct placement *latest = &coordinator->latest;
    if (coordinator->confirmed.version != latest->version) {
        for (size_t slot = 0; slot < latest->slots; slot++) {
            const struct known_server *server = &coordinator->servers[slot];
            bool was_member = placement_has_role(&coordinator->confirmed, slot, ROLE_MEMBER);
            if ((is_member(coordinator, slot) || (was_member && !server->is_down)) &&
                !(server->has_report && server->report.version == latest->version)) {
                return;
            }
        }
        coordinator->confirmed = *latest;
        coordinator->round++;
    }
    coordinator->awaits_new_placement = false;
}

void coordinator_step(struct coordinator *coordinator, uint64_t now_ms, uint64_t wall_us)
{
    coordinator->now_ms = now_ms;
    coordinator->wall_us = wall_us;
    if (coordinator->stage == STAGE_HEARING) {
        if (!has_heard_enough(coordinator)) {
            return;
        }
        take_over(coordinator);
    }
    fail_over(coordinator);
    if (coordinator->places_anew) {
        place_anew(coordinator);
    }
    confirm(coordinator);
    if (coordinator->confirmed.version == coordinator->latest.version) {
        resizing_step(coordinator);
    }
    if (coordinator->confirmed.version == coordinator->latest.version) {
        moves_step(coordinator);
    }
}

bool coordinator_next_place(struct coordinator *coordinator, size_t slot, struct message *request)
{
    struct known_server *server = &coordinator->servers[slot];
    const struct placement *latest = &coordinator->latest;
    uint64_t interval_ms = coordinator->stage == STAGE_SEALING ? GATED_POLL_MS : POLL_MS;
    if (server->asked_round == coordinator->round &&
        coordinator->now_ms - server->asked_ms < interval_ms) {
        return false;
    }
    server->asked_round = coordinator->round;
    server->asked_ms = coordinator->now_ms;
    *request = (struct message){
        .type = MESSAGE_PLACE,
        .ending = true,
        .place = {.round = coordinator->round,
                  .version = latest->version,
                  .only_asks = coordinator->stage == STAGE_HEARING,
                  .slot = slot,
                  .is_update = server->has_stored,
                  .is_confirmed = coordinator->confirmed.version == latest->version,
                  .gate = coordinator->gate,
                  .moving = coordinator->moving,
                  .resize = latest->resize}};
    if (!request->place.only_asks &&
        !(server->has_report && server->report.version == latest->version)) {
        request->place.placement = buffer_bytes(&coordinator->encoded);
    }
    return true;
}

static void hear_of(struct coordinator *coordinator, struct bytes encoded)
{
    struct placement *found = &coordinator->target;
    const struct placement *latest = &coordinator->latest;
    struct error unused;
    if (placement_decode(encoded, found, &unused) != STATUS_OK ||
        found->version <= latest->version) {
        return;
    }
    bool fits = true;
    coordinator->options.has_own_addresses &= found->resize == 0 && found->slots == latest->slots;
    for (size_t slot = 0; coordinator->options.has_own_addresses && slot < found->slots; slot++) {
        fits &= placement_set_address(found, slot, placement_address(latest, slot));
    }
    if (fits) {
        start_from(coordinator, found);
    }
}

void coordinator_end_place(struct coordinator *coordinator, size_t slot,
                           const struct message *reply)
{
    struct known_server *server = &coordinator->servers[slot];
    const struct place_report *report = &reply->place_reply;
    if (reply->status != STATUS_OK) {
        server->has_report = false;
        TEXT_COPY(server->cause, reply->error);
        return;
    }
    if (report->version > coordinator->latest.version) {
        if (coordinator->stage == STAGE_HEARING) {
            hear_of(coordinator, report->placement);
            return;
        }
        /* Another rank 0 left it there, and it never took effect. */
        coordinator->options.version_min = report->version;
        coordinator_publish(coordinator);
    }
    if (coordinator->stage == STAGE_HEARING && report->round != coordinator->round) {
        return;
    }
    server->has_report = true;
    server->report = *report;
    server->is_emptied = report->version == 0 && server->has_stored && is_member(coordinator, slot);
    server->has_stored = report->version != 0 || server->is_emptied;
    if (report->version != coordinator->latest.version && coordinator->stage != STAGE_HEARING &&
        !server->is_emptied) {
        server->asked_round = 0;
    }
    if (report->resize > coordinator->latest.resize && coordinator->stage != STAGE_HEARING &&
        coordinator->confirmed.version == coordinator->latest.version) {
        resizing_begin(coordinator, report->resize, report->wanted);
    }
}

bool coordinator_next_task(struct coordinator *coordinator, size_t slot, struct message *request)
{
    return moves_next_task(coordinator, slot, request);
}

void coordinator_end_task(struct coordinator *coordinator, size_t slot, const struct message *reply)
{
    moves_end_task(coordinator, slot, reply);
}
