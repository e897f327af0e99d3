#include "common/client/coordinator_state.h"

void coordinator_enter(struct coordinator *coordinator, enum move_stage stage)
{
    coordinator->stage = stage;
    coordinator->stage_ms = coordinator->now_ms;
    coordinator->round++;
}

static uint64_t next_version(const struct coordinator *coordinator)
{
    uint64_t highest = MAX_OF(coordinator->latest.version, coordinator->options.version_min);
    return MAX_OF(highest + 1, coordinator->wall_us);
}

void coordinator_publish(struct coordinator *coordinator)
{
    coordinator->latest.version = next_version(coordinator);
    buffer_clear(&coordinator->encoded);
    placement_encode(&coordinator->latest, &coordinator->encoded);
    coordinator->gate = coordinator->moving = 0;
    coordinator->task++;
    coordinator_enter(coordinator, STAGE_STEADY);
}

void coordinator_publish_layout(struct coordinator *coordinator)
{
    coordinator->latest.layout = next_version(coordinator);
    coordinator_publish(coordinator);
}

bool coordinator_is_heard(const struct coordinator *coordinator, size_t slot)
{
    const struct known_server *server = &coordinator->servers[slot];
    return server->has_report && server->report.round == coordinator->round &&
           server->report.version == coordinator->latest.version;
}

size_t coordinator_find_available(const struct coordinator *coordinator, bool *is_available)
{
    const struct placement *latest = &coordinator->latest;
    uint64_t absent = UINT64_MAX;
    for (size_t slot = 0; slot < latest->slots; slot++) {
        if (is_member(coordinator, slot) && coordinator->servers[slot].has_report) {
            absent = MIN_OF(absent, coordinator->servers[slot].report.absent);
        }
    }
    size_t count = 0;
    for (size_t slot = 0; slot < latest->slots; slot++) {
        const struct known_server *server = &coordinator->servers[slot];
        bool is_fit =
            server->has_report && !server->report.is_stopping && server->report.absent <= absent;
        is_available[slot] = placement_has_role(latest, slot, ROLE_WANTED) &&
                             (is_member(coordinator, slot) || is_fit);
        count += is_available[slot];
    }
    return count;
}
