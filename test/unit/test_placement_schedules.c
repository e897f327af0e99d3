/* The coordinator, and each server's ownership and ledger, under seeded schedules: servers die,
 * freeze and come back, rank 0 is replaced, resizes come at any moment, and messages are late.
 *
 * A partition's rows are modelled by the step that they are at. Every read must find the current
 * step, and every owner must get every step. Once the faults stop, the job must end, with all its
 * replicas, on the wanted servers.
 *
 * PLACEMENT_SEEDS=N sets the count of schedules, and PLACEMENT_SEED=N runs one, with its log. */
#include "common/base/log.h"
#include "common/client/coordinator.h"
#include "common/shard/ledger_ranks.h"
#include "common/shard/ownership.h"
#include "test/unit/unit.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    SERVERS = 5,
    RANKS = 2,
    FAILOVER_MS = 150,
    FAULT_TURNS = 2500,
    TURNS_MAX = 100000,
    LAST_STEPS = 3,
    SEEDS = 500,
    NO_ROWS = UINT16_MAX
};

#define EXPECT(world, condition)                                                                   \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            ck_abort_msg("seed %" PRIu64 ", line %d: %s", (world)->seed, __LINE__, #condition);    \
        }                                                                                          \
    } while (0)

static const char *const addresses[SERVERS] = {"a:0", "a:1", "b:2", "c:3", "c:4"};

/* One of the coordinator's requests, and then its reply. */
struct transit {
    enum {
        IDLE,
        SENT,
        ANSWERED
    } stage;
    struct message message;
    struct buffer bytes;
};

struct server {
    bool is_up;
    uint64_t silent_from_ms, silent_until_ms; /* Down, or frozen. */
    struct ledger ledger;
    struct ownership ownership;
    uint16_t rows[PARTITION_COUNT];
    struct transit place, task, late_task;
};

struct rank {
    struct placement placement;
    uint64_t type, step; /* Of its call. */
    bool is_pending[SERVERS], is_turned_away;
};

struct world {
    uint64_t seed, draws, now_ms, replicas;
    struct server servers[SERVERS];
    struct rank ranks[RANKS];
    struct coordinator *coordinator;
    uint64_t generation, resize, rollbacks, layouts;
    bool must_load, has_placed_anew;
};

static uint64_t draw(struct world *world, uint64_t bound)
{
    return hash_draw(world->seed, world->draws++) % bound;
}

static struct server *server_at(struct world *world, const struct placement *placement, size_t slot)
{
    return &world->servers[placement_address(placement, slot)[2] - '0'];
}

static size_t slot_of(struct world *world, const struct placement *placement,
                      const struct server *server)
{
    return placement_slot_of(placement, addresses[server - world->servers]);
}

static bool answers(const struct world *world, const struct server *server)
{
    return server->is_up && world->now_ms >= server->silent_until_ms;
}

static void start_server(struct world *world, struct server *server)
{
    struct join_request join = {.trainers = RANKS,
                                .workers = 1,
                                .sync = 1,
                                .supervised = 1,
                                .shards = 1,
                                .replicas = world->replicas};
    struct error err;
    ledger_fini(&server->ledger);
    ownership_fini(&server->ownership);
    ASSERT_OK(ledger_init(&server->ledger, &join, &err));
    ASSERT_OK(ownership_init(&server->ownership, &join, &err));
    memset(server->rows, 0xff, sizeof server->rows);
    server->late_task.stage = IDLE;
    server->is_up = true;
}

/* The trainers */

static void start_call(struct world *world, struct rank *rank, uint64_t type)
{
    rank->type = type;
    rank->is_turned_away = false;
    for (size_t i = 0; i < SERVERS; i++) {
        rank->is_pending[i] = placement_has_role(
            &rank->placement, slot_of(world, &rank->placement, &world->servers[i]), ROLE_MEMBER);
    }
}

/* A call starts again under a new placement, since every request may arrive twice. */
static void adopt(struct world *world, struct rank *rank, const struct placement *placement)
{
    if (placement->version > rank->placement.version) {
        rank->placement = *placement;
        start_call(world, rank, rank->type);
    }
}

static void apply_if_due(struct world *world, struct server *server)
{
    if (ledger_claim_step(&server->ledger)) {
        for (size_t p = 0; p < PARTITION_COUNT; p++) {
            if (partition_set_has(&server->ownership.owned, p)) {
                EXPECT(world, server->rows[p] == server->ledger.step);
                server->rows[p]++;
            }
        }
        ledger_end_step(&server->ledger, server->ledger.generation);
    }
}

static enum status serve_rank(struct world *world, struct rank *rank, struct server *server)
{
    struct message request = {
        .type = rank->type, .layout = rank->placement.layout, .barrier.step = rank->step};
    struct error err;
    size_t index = (size_t)(rank - world->ranks);
    TRY(ownership_admit(&server->ownership, &server->ledger, &request, &err));
    TRY(ledger_check_generation(&server->ledger, world->generation, &err));
    if (rank->type == MESSAGE_BATCH_BARRIER) {
        (void)ledger_batch_barrier(&server->ledger, index, rank->step);
        apply_if_due(world, server);
        return ledger_batch_barrier(&server->ledger, index, rank->step);
    }
    struct partition_set split =
        placement_partitions(&rank->placement, slot_of(world, &rank->placement, server), false);
    if (rank->type == MESSAGE_SEND) {
        EXPECT(world, memcmp(&split, &server->ownership.owned, sizeof split) == 0);
        struct send_request send = {.sequence = rank->step};
        return ledger_claim_send(&server->ledger, index, &send) == VERDICT_WAIT ? STATUS_AGAIN
                                                                                : STATUS_OK;
    }
    for (size_t p = 0; p < PARTITION_COUNT; p++) {
        EXPECT(world, !partition_set_has(&split, p) || server->rows[p] == rank->step);
    }
    return STATUS_OK;
}

static void run_rank(struct world *world, struct rank *rank)
{
    size_t index = draw(world, SERVERS);
    struct server *server = &world->servers[index];
    if (answers(world, server) && server->ownership.is_confirmed && rank != world->ranks &&
        server->ownership.version > rank->placement.version) {
        struct placement heard;
        struct error err;
        ASSERT_OK(placement_decode(buffer_bytes(&server->ownership.encoded), &heard, &err));
        adopt(world, rank, &heard);
    }
    if (world->must_load || !answers(world, server)) {
        return;
    }
    enum status status = rank->is_pending[index] ? serve_rank(world, rank, server) : STATUS_AGAIN;
    world->must_load = status == STATUS_STALE;
    world->rollbacks += world->must_load;
    rank->is_turned_away |= status == STATUS_MOVED;
    rank->is_pending[index] &= status == STATUS_AGAIN;
    if (world->must_load || memchr(rank->is_pending, true, SERVERS) != NULL) {
        return;
    }
    uint64_t type = rank->type;
    if (!rank->is_turned_away) {
        rank->step += type == MESSAGE_BATCH_BARRIER;
        type = type == MESSAGE_PREFETCH ? MESSAGE_SEND
               : type == MESSAGE_SEND   ? MESSAGE_BATCH_BARRIER
                                        : MESSAGE_PREFETCH;
    }
    start_call(world, rank, type);
}

static void load_if_possible(struct world *world)
{
    const struct placement *placement = &world->ranks[0].placement;
    struct error err;
    if (!world->has_placed_anew) {
        world->has_placed_anew = true;
        coordinator_place_anew(world->coordinator);
    }
    bool is_possible = coordinator_is_settled(world->coordinator);
    for (size_t slot = 0; slot < placement->slots; slot++) {
        struct server *server = server_at(world, placement, slot);
        struct message load = {.type = MESSAGE_LOAD, .layout = placement->layout};
        is_possible &=
            !placement_has_role(placement, slot, ROLE_MEMBER) ||
            (answers(world, server) &&
             ownership_admit(&server->ownership, &server->ledger, &load, &err) == STATUS_OK);
    }
    world->generation += is_possible;
    for (size_t slot = 0; is_possible && slot < placement->slots; slot++) {
        struct server *server = server_at(world, placement, slot);
        if (placement_has_role(placement, slot, ROLE_MEMBER)) {
            ASSERT_OK(ledger_begin_load(&server->ledger, world->generation, 0, &err));
            ledger_end_load(&server->ledger, 0, (struct bytes){0});
            ledger_open(&server->ledger, 1);
            ownership_note_load(&server->ownership);
            for (size_t p = 0; p < PARTITION_COUNT; p++) {
                server->rows[p] = partition_set_has(&server->ownership.owned, p) ? 0 : NO_ROWS;
            }
        }
    }
    for (size_t i = 0; is_possible && i < RANKS; i++) {
        world->ranks[i].step = 0;
        world->must_load = world->has_placed_anew = false;
        start_call(world, &world->ranks[i], MESSAGE_PREFETCH);
    }
}

/* The moves */

static enum status pull(struct world *world, struct server *server,
                        const struct pull_request *order, struct error *err)
{
    struct ownership *ownership = &server->ownership;
    struct placement now;
    TRY(ownership_begin_pass(ownership, order, &now, err));
    const struct server *source = NULL;
    for (size_t p = 0; p < PARTITION_COUNT; p++) {
        if (partition_set_has(&ownership->intake.partitions, p)) {
            source = server_at(world, &now, now.owners[p][0]);
            if (!answers(world, source) || source->ownership.version != order->version ||
                source->ledger.phase != PHASE_RUNNING ||
                (order->is_last && !ownership_is_sealed(&source->ownership, &source->ledger))) {
                return FAIL(err, STATUS_UNAVAILABLE, "a source has gone");
            }
            server->rows[p] = source->rows[p];
        }
    }
    if (order->is_last && ownership_is_out(ownership) && source != NULL) {
        server->ledger.generation = 0;
        TRY(ledger_begin_load(&server->ledger, source->ledger.generation, 0, err));
        ledger_end_load(&server->ledger, source->ledger.step,
                        (struct bytes){source->ledger.marks, RANKS * sizeof(uint64_t)});
        ledger_open(&server->ledger, 1);
    }
    ownership->intake.is_exact = order->is_last != 0;
    return STATUS_OK;
}

static void shed(struct server *server, uint64_t version)
{
    if (server->ownership.version != version || !server->ownership.has_surplus) {
        return;
    }
    server->ownership.has_surplus = false;
    for (size_t p = 0; p < PARTITION_COUNT; p++) {
        server->rows[p] =
            partition_set_has(&server->ownership.owned, p) ? server->rows[p] : NO_ROWS;
    }
}

static void keep(struct transit *transit, const struct message *message)
{
    struct buffer bytes = {0};
    struct error err;
    message_encode(message, &bytes);
    buffer_fini(&transit->bytes);
    transit->bytes = bytes;
    ASSERT(message_decode(&(struct bytes){bytes.data, bytes.size}, &transit->message, &err) ==
           STATUS_OK);
    transit->stage = message->type == MESSAGE_REPLY ? ANSWERED : SENT;
}

static void serve(struct world *world, struct server *server, struct transit *transit)
{
    const struct message *request = &transit->message;
    struct message reply = {.answers = request->type};
    struct error err = {""};
    if (request->type == MESSAGE_PLACE) {
        reply.status = ownership_place(&server->ownership, &server->ledger, &request->place,
                                       &reply.place_reply, &err);
    } else if (request->type == MESSAGE_PULL) {
        reply.status = pull(world, server, &request->pull, &err);
        reply.pull_reply.duration_ms = draw(world, 400);
    } else {
        shed(server, request->pull.version);
    }
    keep(transit, &reply);
}

/* Sends, serves or answers, whichever is next. */
static void advance(struct world *world, size_t slot, bool is_task)
{
    struct coordinator *coordinator = world->coordinator;
    struct server *server = server_at(world, coordinator_latest(coordinator), slot);
    struct transit *transit = is_task ? &server->task : &server->place;
    struct message request;
    if (transit->stage == IDLE && coordinator_latest(coordinator)->roles[slot] != 0) {
        if ((is_task ? coordinator_next_task : coordinator_next_place)(coordinator, slot,
                                                                       &request)) {
            keep(transit, &request);
        }
    } else if (transit->stage == SENT && answers(world, server)) {
        serve(world, server, transit);
    } else if (transit->stage == ANSWERED && answers(world, server)) {
        transit->stage = IDLE;
        (is_task ? coordinator_end_task : coordinator_end_place)(coordinator, slot,
                                                                 &transit->message);
    }
}

static void coordinate(struct world *world)
{
    const struct placement *latest = coordinator_latest(world->coordinator);
    advance(world, draw(world, latest->slots), draw(world, 3) == 0);
    for (size_t slot = 0; slot < latest->slots; slot++) {
        const struct server *server = server_at(world, latest, slot);
        bool is_down = !server->is_up || (!answers(world, server) &&
                                          world->now_ms - server->silent_from_ms > FAILOVER_MS);
        coordinator_set_down(world->coordinator, slot, is_down ? "it is down" : NULL);
    }
    coordinator_step(world->coordinator, world->now_ms, 1000 * world->now_ms + world->draws % 1000);
    if (coordinator_wants_save(world->coordinator)) {
        coordinator_end_save(world->coordinator, true);
    }
    uint64_t layout = world->ranks[0].placement.layout;
    adopt(world, world->ranks, coordinator_confirmed(world->coordinator));
    world->layouts += world->ranks[0].placement.layout != layout;
}

/* The faults */

/* It knows what its predecessor had confirmed. A task that was under way may still run later. */
static void start_rank_0(struct world *world)
{
    struct coordinator_options options = {
        .replicas = world->replicas, .failover_ms = FAILOVER_MS, .saves = true};
    coordinator_destroy(world->coordinator);
    world->coordinator = coordinator_create(&world->ranks[0].placement, &options);
    world->has_placed_anew = false;
    for (struct server *server = world->servers; server < world->servers + SERVERS; server++) {
        if (server->task.stage == SENT) {
            keep(&server->late_task, &server->task.message);
        }
        server->place.stage = server->task.stage = IDLE;
    }
}

static void ask_for_resize(struct world *world)
{
    struct ownership *ownership = &world->servers[draw(world, SERVERS)].ownership;
    buffer_clear(&ownership->wanted);
    ownership->resize = ++world->resize;
    for (size_t i = 0; i < SERVERS; i++) {
        if (draw(world, 3) > 0) {
            buffer_append(&ownership->wanted, addresses[i], strlen(addresses[i]) + 1);
        }
    }
}

/* Whether all the servers that the job has, or is about to have, hold their rows. */
static bool can_spare_a_server(struct world *world)
{
    const struct placement *latest = coordinator_latest(world->coordinator);
    bool can = !world->must_load && placement_lacking(latest) == 0 && world->replicas > 1 &&
               placement_lacking(coordinator_confirmed(world->coordinator)) == 0;
    for (size_t i = 0; i < SERVERS; i++) {
        const struct server *server = &world->servers[i];
        can &= answers(world, server) &&
               (!placement_has_role(latest, slot_of(world, latest, server), ROLE_MEMBER) ||
                server->ledger.phase == PHASE_RUNNING);
    }
    return can;
}

static void inflict_fault(struct world *world, bool spares_owners)
{
    struct server *server = &world->servers[draw(world, SERVERS)];
    uint64_t kind = draw(world, 5);
    log_info("[fault %" PRIu64 ", of server %zu]", kind, (size_t)(server - world->servers));
    if (kind == 0) {
        start_rank_0(world);
    } else if (kind <= 2) {
        ask_for_resize(world);
    } else if (!spares_owners || can_spare_a_server(world)) {
        server->is_up &= kind == 3;
        server->silent_from_ms = world->now_ms;
        server->silent_until_ms = world->now_ms + draw(world, 3 * FAILOVER_MS);
    }
}

static void take_turn(struct world *world)
{
    struct server *server = &world->servers[draw(world, SERVERS)];
    world->now_ms++;
    if (!server->is_up && world->now_ms >= server->silent_until_ms) {
        start_server(world, server);
    }
    if (server->late_task.stage == SENT && answers(world, server) && draw(world, 20) == 0) {
        serve(world, server, &server->late_task);
    }
    coordinate(world);
    coordinate(world);
    if (world->must_load) {
        load_if_possible(world);
    }
    run_rank(world, &world->ranks[draw(world, RANKS)]);
}

static bool is_at_rest(struct world *world)
{
    const struct placement *latest = coordinator_latest(world->coordinator);
    bool rests = !world->must_load && latest->version == world->ranks[1].placement.version &&
                 placement_lacking(latest) == 0 && latest->resize_state != RESIZE_MOVING &&
                 latest->resize_state != RESIZE_SAVING;
    for (size_t slot = 0; rests && slot < latest->slots; slot++) {
        rests = latest->roles[slot] == 0 || latest->roles[slot] == (ROLE_WANTED | ROLE_MEMBER);
    }
    return rests;
}

static void run_schedule(struct world *world, uint64_t seed)
{
    *world = (struct world){.seed = seed, .now_ms = 1, .replicas = 1 + seed % 3, .must_load = true};
    bool spares_owners = seed % 2 == 0;
    struct placement *listed = &world->ranks[0].placement;
    placement_init(listed, world->replicas);
    for (size_t i = 0; i < SERVERS; i++) {
        start_server(world, &world->servers[i]);
        if (i < world->replicas || (i == listed->slots && draw(world, 2) == 0)) {
            ck_assert(placement_set_address(listed, i, addresses[i]));
            listed->roles[i] = ROLE_WANTED | ROLE_MEMBER;
        }
    }
    world->ranks[1].placement = *listed;
    start_rank_0(world);
    uint64_t rarity = 50 + draw(world, 400);
    for (size_t turn = 0; turn < FAULT_TURNS; turn++) {
        take_turn(world);
        if (draw(world, rarity) == 0) {
            inflict_fault(world, spares_owners);
        }
    }
    for (size_t turn = 0, steps = 0; steps < LAST_STEPS || !is_at_rest(world); turn++) {
        uint64_t step = world->ranks[1].step;
        EXPECT(world, turn < TURNS_MAX);
        take_turn(world);
        steps += world->ranks[1].step > step && is_at_rest(world);
    }
    EXPECT(world, !spares_owners || world->rollbacks == 0);
    coordinator_destroy(world->coordinator);
    for (struct server *server = world->servers; server < world->servers + SERVERS; server++) {
        ledger_fini(&server->ledger);
        ownership_fini(&server->ownership);
        buffer_fini(&server->place.bytes);
        buffer_fini(&server->task.bytes);
        buffer_fini(&server->late_task.bytes);
    }
}

START_TEST(owners_agree_and_the_job_ends_once_the_faults_stop)
{
    static struct world world;
    const char *only = getenv("PLACEMENT_SEED");
    const char *seeds = getenv("PLACEMENT_SEEDS");
    if (only != NULL) {
        log_open("schedule");
        run_schedule(&world, strtoull(only, NULL, 10));
        return;
    }
    uint64_t count = seeds != NULL ? strtoull(seeds, NULL, 10) : SEEDS;
    uint64_t rollbacks = 0;
    uint64_t layouts = 0;
    for (uint64_t seed = 0; seed < count; seed++) {
        run_schedule(&world, seed);
        rollbacks += world.rollbacks;
        layouts += world.layouts;
    }
    ck_assert_uint_gt(rollbacks, 0);
    ck_assert_uint_gt(layouts, 2 * count);
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_test(tests, owners_agree_and_the_job_ends_once_the_faults_stop);
}
