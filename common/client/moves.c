#include "common/client/moves.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/client/balance.h"
#include "common/client/resizing.h"

enum {
    /* The first passes give way to training. Later ones must outrun it. */
    GENTLE_PASSES = 2,
    PASSES_MAX = 6,
    SHORT_PASS_MS = 250,
    /* Servers whose gates are shut wait this long for the others, and then twice as long. */
    GATE_PATIENCE_MS = 500,
    RETRY_MS = 250,
    RETRY_DOUBLINGS_MAX = 8,
    RESIZE_TRIES = 3
};

static bool is_resizing(const struct coordinator *coordinator)
{
    return coordinator->latest.resize_state == RESIZE_MOVING;
}

static bool is_running(const struct known_server *server)
{
    return server->has_report && server->report.phase == PHASE_RUNNING &&
           !server->report.is_stopping;
}

static void begin_pass(struct coordinator *coordinator, enum move_stage stage)
{
    coordinator->task++;
    coordinator->passes++;
    coordinator->pass_ms = 0;
    coordinator->gate = stage == STAGE_LAST_PASS ? coordinator->gate : 0;
    coordinator_enter(coordinator, stage);
}

static void begin_move(struct coordinator *coordinator, size_t moving)
{
    for (size_t slot = 0; slot < coordinator->latest.slots; slot++) {
        struct partition_set owned = placement_partitions(&coordinator->latest, slot, false);
        struct partition_set gained =
            partition_set_less(placement_partitions(&coordinator->target, slot, false), &owned);
        coordinator->servers[slot].gain = partition_set_count(&gained);
    }
    buffer_clear(&coordinator->encoded_target);
    placement_encode(&coordinator->target, &coordinator->encoded_target);
    coordinator->moving = moving;
    coordinator->passes = 0;
    coordinator->has_waited_for_save = false;
    coordinator->gate_patience_ms = GATE_PATIENCE_MS;
    coordinator->begun_ms = coordinator->now_ms;
    size_t members = placement_count(&coordinator->target, ROLE_MEMBER);
    log_info("copying %zu partitions for a job on %zu server%s, while it trains", moving, members,
             members == 1 ? "" : "s");
    begin_pass(coordinator, STAGE_COPYING);
}

/* A server that was lost gets a while to return, before the others are given its partitions. Rows
 * move within a server that sheds, so none is read from until all have done so. */
static bool may_plan(const struct coordinator *coordinator, const bool *is_available)
{
    const struct placement *latest = &coordinator->latest;
    for (size_t slot = 0; slot < latest->slots; slot++) {
        const struct known_server *server = &coordinator->servers[slot];
        bool takes_part = is_available[slot] || is_member(coordinator, slot);
        bool is_awaited =
            placement_has_role(latest, slot, ROLE_ADDED) ||
            (placement_has_role(latest, slot, ROLE_WANTED) &&
             coordinator->now_ms - coordinator->lost_ms < coordinator->options.failover_ms);
        if (takes_part ? !coordinator_is_heard(coordinator, slot) || server->report.has_surplus ||
                             (is_member(coordinator, slot) && !is_running(server))
                       : is_awaited) {
            return false;
        }
    }
    return coordinator->now_ms >= coordinator->retry_ms && latest->resize_state != RESIZE_SAVING;
}

static void plan(struct coordinator *coordinator)
{
    const struct placement *latest = &coordinator->latest;
    bool is_available[SERVERS_MAX];
    size_t count = coordinator_find_available(coordinator, is_available);
    uint64_t inputs = hash_bytes(is_available, latest->slots, latest->version);
    if (inputs == coordinator->planned_for || !may_plan(coordinator, is_available) ||
        (is_resizing(coordinator) && count < latest->replicas)) {
        return;
    }
    coordinator->target = *latest;
    size_t moving = balance_with_moves(&coordinator->target, is_available);
    if (moving > 0 || memcmp(coordinator->target.roles, latest->roles, latest->slots) != 0) {
        begin_move(coordinator, moving);
    } else if (is_resizing(coordinator)) {
        resizing_note_moved(coordinator);
        coordinator_publish(coordinator);
    } else {
        coordinator->planned_for = inputs;
    }
}

/* The next plan starts afresh. */
static bool can_go_on(const struct coordinator *coordinator)
{
    for (size_t slot = 0; slot < coordinator->latest.slots; slot++) {
        const struct known_server *server = &coordinator->servers[slot];
        bool is_there = server->has_report && !server->report.is_stopping &&
                        server->report.version == coordinator->latest.version;
        if (is_member(coordinator, slot) ? !is_running(server) : server->gain > 0 && !is_there) {
            return false;
        }
    }
    return true;
}

static bool is_pass_over(const struct coordinator *coordinator)
{
    for (size_t slot = 0; slot < coordinator->latest.slots; slot++) {
        const struct known_server *server = &coordinator->servers[slot];
        if (server->gain > 0 && (server->task != coordinator->task || !server->is_done)) {
            return false;
        }
    }
    return true;
}

/* A new layout would make a running save start again, so the move waits for one, but only one. */
static void go_on_copying(struct coordinator *coordinator)
{
    if (!is_pass_over(coordinator)) {
        return;
    }
    bool is_close = coordinator->pass_ms < SHORT_PASS_MS || coordinator->passes >= PASSES_MAX;
    if (is_close && coordinator->is_saving && !coordinator->has_waited_for_save) {
        return;
    }
    uint64_t waited_ms = coordinator->now_ms - coordinator->stage_ms;
    waited_ms -= MIN_OF(waited_ms, coordinator->pass_ms);
    if (!is_close || (waited_ms > SHORT_PASS_MS && !coordinator->has_waited_for_save)) {
        coordinator->has_waited_for_save |= is_close;
        begin_pass(coordinator, STAGE_COPYING);
    } else {
        coordinator->gate = GATE_AT_NEXT_STEP;
        coordinator_enter(coordinator, STAGE_GATING);
    }
}

static void choose_gate(struct coordinator *coordinator)
{
    uint64_t gate = 0;
    for (size_t slot = 0; slot < coordinator->latest.slots; slot++) {
        if (is_member(coordinator, slot) && !coordinator_is_heard(coordinator, slot)) {
            return;
        }
        if (is_member(coordinator, slot)) {
            gate = MAX_OF(gate, coordinator->servers[slot].report.gate);
        }
    }
    coordinator->gate = gate;
    coordinator->sealed_ms = 0;
    coordinator_enter(coordinator, STAGE_SEALING);
}

/* Some may be shut out of a step that the others need, by a hold or by a rank that has died. */
static void await_seal(struct coordinator *coordinator)
{
    const struct place_report *first = NULL;
    bool are_sealed = true;
    for (size_t slot = 0; slot < coordinator->latest.slots; slot++) {
        const struct place_report *report = &coordinator->servers[slot].report;
        if (!is_member(coordinator, slot)) {
            continue;
        }
        bool is_sealed = coordinator_is_heard(coordinator, slot) && report->is_sealed;
        first = first == NULL && is_sealed ? report : first;
        are_sealed &=
            is_sealed && report->step == first->step && report->generation == first->generation;
    }
    if (are_sealed) {
        begin_pass(coordinator, STAGE_LAST_PASS);
    } else if (first != NULL && coordinator->sealed_ms == 0) {
        coordinator->sealed_ms = coordinator->now_ms;
    } else if (first != NULL &&
               coordinator->now_ms - coordinator->sealed_ms > coordinator->gate_patience_ms) {
        coordinator->gate_patience_ms = MIN_OF(2 * coordinator->gate_patience_ms,
                                               MAX_OF(coordinator->options.failover_ms, 1000));
        begin_pass(coordinator, STAGE_COPYING);
    }
}

static void finish_move(struct coordinator *coordinator)
{
    size_t members = placement_count(&coordinator->target, ROLE_MEMBER);
    log_info("the partitions have moved, in %s; the job is on %zu server%s",
             text_duration(coordinator->now_ms - coordinator->begun_ms).text, members,
             members == 1 ? "" : "s");
    coordinator->latest = coordinator->target;
    coordinator->failures = 0;
    if (is_resizing(coordinator)) {
        resizing_note_moved(coordinator);
    }
    coordinator_publish_layout(coordinator);
}

void moves_step(struct coordinator *coordinator)
{
    if (coordinator->stage == STAGE_STEADY) {
        plan(coordinator);
    } else if (!can_go_on(coordinator)) {
        coordinator_publish(coordinator);
    } else if (coordinator->stage == STAGE_COPYING) {
        go_on_copying(coordinator);
    } else if (coordinator->stage == STAGE_GATING) {
        choose_gate(coordinator);
    } else if (coordinator->stage == STAGE_SEALING) {
        await_seal(coordinator);
    } else if (is_pass_over(coordinator)) {
        finish_move(coordinator);
    }
}

static uint64_t bytes_per_partition(const struct coordinator *coordinator)
{
    uint64_t bytes = 0;
    uint64_t held = 0;
    for (size_t slot = 0; slot < coordinator->latest.slots; slot++) {
        bytes += is_member(coordinator, slot) ? coordinator->servers[slot].report.bytes : 0;
    }
    for (size_t p = 0; p < PARTITION_COUNT; p++) {
        held += placement_owner_count(&coordinator->latest, p);
    }
    return bytes / held;
}

bool moves_next_task(struct coordinator *coordinator, size_t slot, struct message *request)
{
    struct known_server *server = &coordinator->servers[slot];
    enum move_stage stage = coordinator->stage;
    uint64_t version = coordinator->latest.version;
    bool sheds = stage == STAGE_STEADY && coordinator->confirmed.version == version &&
                 coordinator_is_heard(coordinator, slot) && server->report.has_surplus;
    bool pulls = (stage == STAGE_COPYING || stage == STAGE_LAST_PASS) && server->gain > 0;
    if (server->task == coordinator->task || !(sheds || pulls)) {
        return false;
    }
    server->task = coordinator->task;
    server->is_done = false;
    if (sheds) {
        *request = (struct message){.type = MESSAGE_SHED, .ending = true, .pull.version = version};
        return true;
    }
    *request = (struct message){
        .type = MESSAGE_PULL,
        .ending = true,
        .pull = {.version = version,
                 .target = buffer_bytes(&coordinator->encoded_target),
                 .is_first = coordinator->passes == 1,
                 .is_gentle = coordinator->passes <= GENTLE_PASSES && stage == STAGE_COPYING,
                 .is_last = stage == STAGE_LAST_PASS,
                 .expected_bytes = server->gain * bytes_per_partition(coordinator),
                 .deadline_ms = coordinator->options.failover_ms}};
    return true;
}

static void give_up_move(struct coordinator *coordinator, size_t slot, const struct message *reply)
{
    struct error cause;
    error_set(&cause, "server %s: %s", address_of(coordinator, slot), reply->error);
    coordinator->failures++;
    if (is_resizing(coordinator) &&
        (reply->status == STATUS_NO_MEMORY || coordinator->failures >= RESIZE_TRIES)) {
        coordinator->failures = 0;
        resizing_refuse(coordinator, cause.message);
        return;
    }
    uint64_t pause_ms = (uint64_t)RETRY_MS << MIN_OF(coordinator->failures, RETRY_DOUBLINGS_MAX);
    log_warning("cannot copy partitions, and will try again in %s: %s",
                text_duration(pause_ms).text, cause.message);
    coordinator->retry_ms = coordinator->now_ms + pause_ms;
    coordinator_publish(coordinator);
}

void moves_end_task(struct coordinator *coordinator, size_t slot, const struct message *reply)
{
    struct known_server *server = &coordinator->servers[slot];
    if (server->task != coordinator->task) {
        return;
    }
    server->is_done = reply->status == STATUS_OK;
    if (coordinator->stage == STAGE_STEADY) {
        /* It has shed, or is asked again after its next report. */
        server->has_report = false;
        server->task = server->asked_round = 0;
    } else if (server->is_done) {
        coordinator->pass_ms = MAX_OF(coordinator->pass_ms, reply->pull_reply.duration_ms);
    } else {
        give_up_move(coordinator, slot, reply);
    }
}
