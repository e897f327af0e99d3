#include "common/client/copy_map.h"

#include <stdlib.h>

enum status copy_map_init(struct copy_map *map, size_t shares, size_t job_servers, size_t servers,
                          struct error *err)
{
    *map = (struct copy_map){.shares = shares,
                             .job_servers = job_servers,
                             .servers = servers,
                             .holders = calloc(servers, sizeof *map->holders),
                             .copies = calloc(servers * (shares + 1), sizeof *map->copies)};
    return map->holders == NULL || map->copies == NULL ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

void copy_map_fini(struct copy_map *map)
{
    free(map->holders);
    free(map->copies);
    *map = (struct copy_map){0};
}

size_t copy_map_home(const struct copy_map *map, size_t share)
{
    return share * map->job_servers / map->shares % map->job_servers;
}

/* The job's servers in a ring from the share's home, and then the others. */
static size_t server_in_turn(const struct copy_map *map, size_t share, size_t turn)
{
    return turn < map->job_servers ? (copy_map_home(map, share) + turn) % map->job_servers : turn;
}

/* Whether the server whose turn it is has a copy that no earlier one has. */
static bool has_new_copy(const struct copy_map *map, size_t share, size_t turn)
{
    const struct share_copy *copy = copy_map_at(map, server_in_turn(map, share, turn), share);
    bool is_new = copy->state != COPY_ABSENT;
    while (is_new && turn-- > 0) {
        is_new =
            copy_map_at(map, server_in_turn(map, share, turn), share)->identity != copy->identity;
    }
    return is_new;
}

size_t copy_map_sources(const struct copy_map *map, size_t share, struct buffer *sources)
{
    size_t count = 0;
    for (enum copy_state state = COPY_WHOLE; state != COPY_ABSENT; state--) {
        for (size_t turn = 0; turn < map->servers; turn++) {
            size_t server = server_in_turn(map, share, turn);
            const struct share_copy *copy = copy_map_at(map, server, share);
            if (copy->state == state && has_new_copy(map, share, turn)) {
                struct copy_source source = {share, server, copy->identity};
                buffer_append(sources, &source, sizeof source);
                count++;
            }
        }
    }
    return count;
}

bool copy_map_may_read(const struct copy_map *map, size_t share)
{
    size_t count = 0;
    for (size_t turn = 0; turn < map->servers && count < 2; turn++) {
        if (copy_map_at(map, server_in_turn(map, share, turn), share)->state == COPY_WHOLE) {
            return true;
        }
        count += has_new_copy(map, share, turn);
    }
    return count >= 2;
}

size_t copy_map_count(const struct copy_map *map, size_t share)
{
    size_t count = 0;
    for (size_t turn = 0; turn < map->job_servers; turn++) {
        count += copy_map_at(map, server_in_turn(map, share, turn), share)->state == COPY_WHOLE &&
                 has_new_copy(map, share, turn);
    }
    return count;
}

size_t copy_map_missing(const struct copy_map *map, size_t share, size_t wanted)
{
    size_t takers = 0;
    for (size_t server = 0; server < map->job_servers; server++) {
        takers += copy_map_at(map, server, share)->state != COPY_WHOLE;
    }
    size_t count = copy_map_count(map, share);
    return count >= wanted ? 0 : MIN_OF(wanted - count, takers);
}

size_t copy_map_all_missing(const struct copy_map *map, size_t wanted, bool with_manifest)
{
    size_t missing = 0;
    for (size_t share = 0; share < map->shares + with_manifest; share++) {
        missing += copy_map_missing(map, share, wanted);
    }
    return missing;
}

bool copy_map_is_one_disk(const struct copy_map *map)
{
    for (size_t server = 1; server < map->job_servers; server++) {
        for (size_t share = 0; share < map->shares; share++) {
            if (copy_map_at(map, server, share)->identity != copy_map_at(map, 0, share)->identity) {
                return false;
            }
        }
    }
    return true;
}

/* How likely the server is to be lost with one that has the share, from 0 to 3. */
static size_t closeness(const struct copy_map *map, size_t share, size_t server)
{
    const struct copy_holder *one = &map->holders[server];
    size_t most = 0;
    for (size_t i = 0; i < map->job_servers; i++) {
        if (copy_map_at(map, i, share)->state == COPY_WHOLE) {
            const struct copy_holder *other = &map->holders[i];
            size_t close =
                2 * (size_t)(one->machine == other->machine) + (one->host == other->host);
            most = MAX_OF(most, close);
        }
    }
    return most;
}

/* The farthest from the other copies; then one that has begun a copy; then the one with the fewest
 * shares. So each save gives a share to the same server, which has its bases. `job_servers` if
 * there is none. */
static size_t choose_taker(const struct copy_map *map, size_t share, const size_t *loads)
{
    size_t best = map->job_servers;
    size_t best_cost = SIZE_MAX;
    for (size_t turn = 0; turn < map->job_servers; turn++) {
        size_t server = server_in_turn(map, share, turn);
        uint64_t state = copy_map_at(map, server, share)->state;
        if (state == COPY_WHOLE || map->holders[server].has_failed) {
            continue;
        }
        size_t rank = 2 * closeness(map, share, server) + (state == COPY_ABSENT);
        size_t cost = rank * (2 * map->shares + 1) + loads[server];
        if (cost < best_cost) {
            best = server;
            best_cost = cost;
        }
    }
    return best;
}

/* Returns whether there was any. */
static bool plan_repairs(const struct copy_map *map, size_t share, struct buffer *tasks)
{
    bool has_any = false;
    for (size_t turn = 0; turn < map->job_servers; turn++) {
        struct copy_task task = {share, server_in_turn(map, share, turn)};
        if (copy_map_at(map, task.server, share)->state == COPY_DAMAGED &&
            has_new_copy(map, share, turn) && !map->holders[task.server].has_failed) {
            buffer_append(tasks, &task, sizeof task);
            has_any = true;
        }
    }
    return has_any;
}

void copy_map_plan(const struct copy_map *map, size_t wanted, struct buffer *tasks)
{
    size_t loads[SERVERS_MAX] = {0};
    for (size_t server = 0; server < map->job_servers; server++) {
        for (size_t share = 0; share < map->shares; share++) {
            loads[server] += copy_map_at(map, server, share)->state != COPY_ABSENT;
        }
    }
    for (size_t share = 0; share < map->shares; share++) {
        if (!copy_map_may_read(map, share) || plan_repairs(map, share, tasks) ||
            copy_map_missing(map, share, wanted) == 0) {
            continue;
        }
        struct copy_task task = {share, choose_taker(map, share, loads)};
        if (task.server < map->job_servers) {
            buffer_append(tasks, &task, sizeof task);
            loads[task.server]++;
        }
    }
}
