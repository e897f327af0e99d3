#include "common/client/resizing.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/wire/endpoint.h"

static void undo(struct placement *placement)
{
    for (size_t slot = 0; slot < placement->slots; slot++) {
        uint8_t *role = &placement->roles[slot];
        if (*role & ROLE_ADDED) {
            *role = ROLE_REMOVED;
        } else if (*role & ROLE_REMOVED) {
            *role ^= ROLE_REMOVED | ROLE_WANTED;
        }
    }
}

void resizing_refuse(struct coordinator *coordinator, const char *cause)
{
    struct placement *latest = &coordinator->latest;
    log_warning("the resize is refused, and the job goes on as it was: %s", cause);
    undo(latest);
    latest->resize_state = RESIZE_REFUSED;
    TEXT_COPY(latest->refusal, cause);
    coordinator_publish(coordinator);
}

/* A new slot while there are any: a server that has left may still hold the lock of its own. */
static enum status find_slot(struct coordinator *coordinator, const char *address,
                             const bool *is_listed, size_t *slot, struct error *err)
{
    struct placement *latest = &coordinator->latest;
    TRY(endpoint_parse(address, &(struct endpoint){0}, err));
    *slot = placement_slot_of(latest, address);
    if (*slot < latest->slots) {
        return STATUS_OK;
    }
    if (!placement_set_address(latest, *slot, address)) {
        *slot = 0;
        while (*slot < latest->slots && (latest->roles[*slot] != 0 || is_listed[*slot] ||
                                         coordinator->confirmed.roles[*slot] != 0)) {
            ++*slot;
        }
        if (!placement_set_address(latest, *slot, address)) {
            return FAIL(err, STATUS_INVALID, "its old and new servers are too many together");
        }
    }
    coordinator->servers[*slot] = (struct known_server){0};
    return STATUS_OK;
}

static enum status want(struct coordinator *coordinator, struct bytes wanted, struct error *err)
{
    struct placement *latest = &coordinator->latest;
    bool is_listed[SERVERS_MAX] = {0};
    size_t count = 0;
    for (const char *address = NULL; (address = texts_next(wanted, address)) != NULL;) {
        size_t slot;
        TRY(find_slot(coordinator, address, is_listed, &slot, err));
        count += !is_listed[slot];
        is_listed[slot] = true;
    }
    if (count < latest->replicas) {
        return FAIL(err, STATUS_INVALID,
                    "the job keeps %" PRIu64 " replicas, so it needs that many servers, not %zu",
                    latest->replicas, count);
    }
    for (size_t slot = 0; slot < latest->slots; slot++) {
        if (is_listed[slot] != placement_has_role(latest, slot, ROLE_WANTED)) {
            latest->roles[slot] ^= ROLE_WANTED | (is_listed[slot] ? ROLE_ADDED : ROLE_REMOVED);
        }
    }
    log_info("resizing the job to %zu server%s", count, count == 1 ? "" : "s");
    return STATUS_OK;
}

static void forget_removed(struct placement *placement)
{
    for (size_t slot = 0; slot < placement->slots; slot++) {
        placement->roles[slot] &= (uint8_t)~ROLE_REMOVED;
    }
}

void resizing_begin(struct coordinator *coordinator, uint64_t id, struct bytes wanted)
{
    struct placement *latest = &coordinator->latest;
    struct error cause;
    if (latest->resize_state == RESIZE_MOVING) {
        undo(latest);
    }
    forget_removed(latest);
    latest->resize = id;
    latest->resize_state = RESIZE_MOVING;
    latest->refusal[0] = '\0';
    coordinator->resize_ms = coordinator->now_ms;
    coordinator->failures = coordinator->retry_ms = 0;
    if (want(coordinator, wanted, &cause) == STATUS_OK) {
        coordinator_publish(coordinator);
    } else {
        resizing_refuse(coordinator, cause.message);
    }
}

void resizing_note_moved(struct coordinator *coordinator)
{
    struct placement *latest = &coordinator->latest;
    for (size_t slot = 0; slot < latest->slots; slot++) {
        latest->roles[slot] &= (uint8_t)~ROLE_ADDED;
    }
    latest->resize_state = coordinator->options.saves ? RESIZE_SAVING : RESIZE_DONE;
    coordinator->save_due_ms = 0;
}

/* STATUS_UNAVAILABLE if the resize cannot be done with the servers that are there. */
static enum status check_servers(const struct coordinator *coordinator, struct error *err)
{
    bool is_available[SERVERS_MAX];
    size_t count = coordinator_find_available(coordinator, is_available);
    for (size_t slot = 0; slot < coordinator->latest.slots; slot++) {
        const struct known_server *server = &coordinator->servers[slot];
        if (placement_has_role(&coordinator->latest, slot, ROLE_ADDED) && !is_available[slot]) {
            return FAIL(err, STATUS_UNAVAILABLE, "server %s: %s", address_of(coordinator, slot),
                        !server->has_report          ? server->cause
                        : server->report.is_stopping ? "it is stopping"
                                                     : "not all trainers reach it");
        }
    }
    if (count < coordinator->latest.replicas) {
        return FAIL(err, STATUS_UNAVAILABLE,
                    "the job keeps %" PRIu64 " replicas, and only %zu of those servers answer",
                    coordinator->latest.replicas, count);
    }
    return STATUS_OK;
}

static bool have_removed_left(const struct coordinator *coordinator)
{
    for (size_t slot = 0; slot < coordinator->latest.slots; slot++) {
        const struct known_server *server = &coordinator->servers[slot];
        if (placement_has_role(&coordinator->latest, slot, ROLE_REMOVED) && !server->is_down &&
            (!coordinator_is_heard(coordinator, slot) || server->report.has_surplus)) {
            return false;
        }
    }
    return placement_count(&coordinator->latest, ROLE_REMOVED) > 0;
}

void resizing_step(struct coordinator *coordinator)
{
    struct placement *latest = &coordinator->latest;
    struct error cause;
    if (latest->resize_state == RESIZE_MOVING) {
        if (check_servers(coordinator, &cause) == STATUS_OK) {
            coordinator->resize_ms = coordinator->now_ms;
        } else if (coordinator->now_ms - coordinator->resize_ms >
                   2 * coordinator->options.failover_ms) {
            resizing_refuse(coordinator, cause.message);
        }
    } else if (latest->resize_state != RESIZE_SAVING && coordinator->stage == STAGE_STEADY &&
               have_removed_left(coordinator)) {
        forget_removed(latest);
        coordinator_publish(coordinator);
    }
}
