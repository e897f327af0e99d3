/* Whole jobs under seeded schedules: the real trainer, client, handlers, ledger and checkpoints, in
 * one process. Signals, kills and broken connections come at random, and whatever ends is started
 * again. Once the faults end the job must finish, and in sync mode with the model of a quiet run
 * on one trainer and one server. There each start of a rank has its own count of threads.
 *
 * SIMULATION_SEED=N runs that one schedule, and prints its log. SIMULATION_SEEDS=N sets how many
 * each test runs, and
 * SIMULATION_FIRST_SEED=N the first of them. SIMULATION_TEST=TEXT runs only the tests whose
 * NAME:SHAPE has that text. */
#include "common/base/clock.h"
#include "common/base/log.h"
#include "test/simulation/replica_audit.h"
#include "test/simulation/world.h"
#include "test/unit/unit.h"
#include "trainer/store/resize_job.h"

#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    FAULTS_MOST = 6,
    FAULT_PAUSE_MS_MAX = 400,
    SEEDS = 40,
    PLACEMENT_SEEDS = 2
};

static struct outcome run_quietly(struct shape shape)
{
    struct world world;
    if (strcmp(shape.mode, "sync") == 0) {
        shape.trainers = shape.servers = 1;
        shape.further_trainers = 0;
        shape.replicas = MIN_OF(shape.replicas, 1);
    }
    world_begin(&world, shape, 0);
    return world_end(&world);
}

static void check_outcome(const struct world *world, struct outcome outcome, struct outcome quiet)
{
    bool is_same = strcmp(world->shape.mode, "sync") == 0 ? outcome.logloss == quiet.logloss
                                                          : outcome.logloss < quiet.logloss + 0.1;
    ck_assert_msg(outcome.step == quiet.step && is_same,
                  "seed %" PRIu64 ": step %" PRIu64 " and logloss %.17g, not %" PRIu64 " and %.17g",
                  world->seed, outcome.step, outcome.logloss, quiet.step, quiet.logloss);
}

static size_t draw_listed_server(const struct world *world)
{
    size_t server;
    do {
        server = scheduler_draw(SIMULATED_SERVERS_MAX);
    } while ((world->listed >> server & 1) == 0);
    return server;
}

static void inflict_fault(struct world *world)
{
    size_t rank = scheduler_draw(2) * scheduler_draw(world->shape.trainers);
    size_t server = draw_listed_server(world);
    uint64_t kind = scheduler_draw(7);
    log_info("[fault %" PRIu64 ", of rank %zu or server %zu]", kind, rank, server);
    if (kind <= SERVER_CUT_OFF) {
        network_inflict(server, (enum server_fault)kind);
        return;
    }
    world->ranks[rank].process.is_killed |= kind == 3;
    world->ranks[rank].stop |= kind != 3;
    if (kind >= 5) { /* The two share a node, which shuts down. */
        clock_sleep_ms(scheduler_draw(100));
        network_inflict(server, SERVER_TERMINATED);
    }
}

static const struct shape shapes[] = {
    {.mode = "sync", .trainers = 2, .servers = 1, .tags = 130, .later_trainers = 3},
    {.mode = "sync", .trainers = 3, .servers = 2},
    {.mode = "async", .trainers = 2, .servers = 2},
    {.mode = "geo", .trainers = 2, .servers = 2}};

START_TEST(a_job_finishes_once_the_faults_end)
{
    struct outcome quiet = run_quietly(shapes[_i]);
    uint64_t seed;
    for (uint64_t count = world_seeds(SEEDS, &seed); count-- > 0; seed++) {
        struct world world;
        world_begin(&world, shapes[_i], seed);
        world.has_long_outages = true;
        for (uint64_t left = 1 + scheduler_draw(FAULTS_MOST); left > 0; left--) {
            clock_sleep_ms(scheduler_draw(FAULT_PAUSE_MS_MAX));
            inflict_fault(&world);
        }
        world.has_long_outages = false;
        if (world.shape.later_trainers > 0) {
            world_kill(&world);
            world_restart(&world, world.shape.later_trainers);
        }
        check_outcome(&world, world_end(&world), quiet);
    }
}
END_TEST

/* What a schedule has done to its job, and the job to it. */
struct history {
    struct world world;
    uint64_t generation, loads; /* The last load's, and how many came after the first step. */
    bool has_stepped, has_saved_last, is_resizing;
    size_t audited_pairs, switches, regroups;
    struct thread resizer;
    unsigned wanted;
    enum status resized;
};

static void note_request(void *context, const struct message *request)
{
    struct history *history = context;
    history->has_stepped |= request->type == MESSAGE_BATCH_BARRIER;
    history->regroups += request->type == MESSAGE_REGROUP;
    history->switches += request->type == MESSAGE_PULL && request->pull.is_last;
    if (request->type == MESSAGE_LOAD && request->generation > history->generation) {
        history->generation = request->generation;
        history->loads += history->has_stepped;
    }
    if (request->type == MESSAGE_FINISH && !history->has_saved_last) {
        history->has_saved_last = true;
        history->audited_pairs += audit_replicas(history->world.seed);
    }
}

/* The trainers' file changes only once the job has moved, so it is out of date for a while. */
static void *resize(void *argument)
{
    static const _Atomic bool never;
    struct history *history = argument;
    unsigned listed = history->world.listed;
    struct job job;
    struct error err = {""};
    size_t servers;
    world_list(&history->world, history->wanted);
    world_load_job(&history->world, 1, &job);
    world_list(&history->world, listed);
    history->resized = resize_job(&job, &never, &servers, &err);
    log_info("[the resize to %x ends with %d: %s]", history->wanted, history->resized, err.message);
    if (history->resized == STATUS_OK) {
        world_list(&history->world, history->wanted);
    }
    job_fini(&job);
    history->is_resizing = false;
    return NULL;
}

static void begin_resize(struct history *history, size_t servers_min)
{
    struct error err;
    thread_join(&history->resizer);
    do {
        history->wanted = (unsigned)scheduler_draw(1U << SIMULATED_SERVERS_MAX);
    } while ((history->wanted & history->world.listed) == 0 ||
             (size_t)__builtin_popcount(history->wanted) < servers_min);
    log_info("[resizing from %x to %x]", history->world.listed, history->wanted);
    history->is_resizing = true;
    ASSERT_OK(thread_start(&history->resizer, "resize", resize, history, &err));
}

static void begin_history(struct history *history, struct shape shape, uint64_t seed)
{
    *history = (struct history){0};
    world_begin(&history->world, shape, seed);
    network_watch(note_request, history);
}

static const struct shape placed_shapes[] = {
    {.mode = "sync", .trainers = 2, .servers = 3, .replicas = 2},
    {.mode = "sync",
     .trainers = 2,
     .servers = 2,
     .replicas = 2,
     .tags = 6,
     .table = "max_rows: 1024, admit_after: 2, precision: bf16"},
    {.mode = "sync", .trainers = 2, .servers = 4, .replicas = 3},
    {.mode = "sync", .trainers = 2, .servers = 2, .replicas = 1}};

static void stall(struct world *world, size_t server, bool only_for_rank_0)
{
    uint64_t duration_ms = scheduler_draw(3 * FAILOVER_MS);
    log_info("[server %zu stalls for %" PRIu64 " ms]", server, duration_ms);
    network_stall(server, only_for_rank_0 ? &world->ranks[0].process : NULL, duration_ms);
}

/* Faults may overlap here, and take all owners of a partition, so the job may roll back. */
START_TEST(a_job_with_a_placement_ends_with_the_same_bits_after_any_faults)
{
    struct outcome quiet = run_quietly(placed_shapes[_i]);
    uint64_t seed;
    for (uint64_t count = world_seeds(PLACEMENT_SEEDS, &seed); count-- > 0; seed++) {
        struct history history;
        struct world *world = &history.world;
        begin_history(&history, placed_shapes[_i], seed);
        world->has_long_outages = true;
        for (uint64_t left = 2 + scheduler_draw(2 * FAULTS_MOST); left > 0; left--) {
            clock_sleep_ms(scheduler_draw(FAULT_PAUSE_MS_MAX));
            uint64_t kind = scheduler_draw(4);
            if (kind == 0) {
                begin_resize(&history, world->shape.replicas);
            } else if (kind == 1) {
                stall(world, scheduler_draw(SIMULATED_SERVERS_MAX), scheduler_draw(2));
            } else {
                inflict_fault(world);
            }
        }
        world->has_long_outages = false;
        thread_join(&history.resizer);
        check_outcome(world, world_end(world), quiet);
    }
}
END_TEST

static bool is_sound(void)
{
    struct placement placement;
    if (!audit_placement(&placement) || placement_lacking(&placement) > 0) {
        return false;
    }
    bool sound = true;
    for (size_t i = 0; i < SIMULATED_SERVERS_MAX; i++) {
        char address[] = {'s', 'i', 'm', 'u', 'l', 'a', 't', 'e', 'd', ':', (char)('1' + i), '\0'};
        bool is_member =
            placement_has_role(&placement, placement_slot_of(&placement, address), ROLE_MEMBER);
        sound &= !network_is_stopping(i) && !network_is_stalled(i) &&
                 (!is_member || (network_jobs(i) != NULL && audit_holds_rows(i)));
    }
    return sound;
}

static void await_repair(struct history *history)
{
    uint64_t until_ms = clock_ms() + PATIENCE_MS;
    thread_join(&history->resizer);
    while (!world_has_finished(&history->world) && !(history->has_stepped && is_sound())) {
        ck_assert_msg(clock_ms() < until_ms, "seed %" PRIu64 ": no repair", history->world.seed);
        clock_sleep_ms(20);
    }
}

static void inflict_one_loss(struct world *world, size_t *gone_for_good)
{
    size_t server = draw_listed_server(world);
    uint64_t kind = world->shape.replicas == 1 ? 0 : scheduler_draw(7);
    log_info("[loss %" PRIu64 ", of server %zu]", kind, server);
    if (kind == 0) {
        world->ranks[scheduler_draw(world->shape.trainers)].process.is_killed = true;
    } else if (kind <= 2) {
        stall(world, server, kind == 1);
    } else {
        world->hosts[server].loses_disk = kind == 5;
        if (kind == 6 && *gone_for_good == 0 &&
            (size_t)__builtin_popcount(world->listed) > world->shape.replicas) {
            world->hosts[server].stays_down = true;
            *gone_for_good = 1;
        }
        network_inflict(server, kind == 3 ? SERVER_TERMINATED : SERVER_KILLED);
    }
}

/* Each loss comes once the one before has been made good, but may come during a resize. */
START_TEST(one_loss_at_a_time_costs_no_step)
{
    struct outcome quiet = run_quietly(placed_shapes[_i]);
    size_t audited_pairs = 0;
    size_t switches = 0;
    uint64_t seed;
    uint64_t count = world_seeds(PLACEMENT_SEEDS, &seed);
    for (uint64_t left = count; left-- > 0; seed++) {
        struct history history;
        struct world *world = &history.world;
        size_t gone_for_good = 0;
        begin_history(&history, placed_shapes[_i], seed);
        for (size_t i = 0; i < FAULTS_MOST; i++) {
            await_repair(&history);
            if (history.has_saved_last || world->ranks[0].is_done) {
                break;
            }
            if (gone_for_good == 0 && scheduler_draw(2) == 0) {
                begin_resize(&history, world->shape.replicas + 1);
            }
            clock_sleep_ms(scheduler_draw(FAULT_PAUSE_MS_MAX));
            inflict_one_loss(world, &gone_for_good);
        }
        await_repair(&history);
        check_outcome(world, world_end(world), quiet);
        ck_assert_msg(history.loads == 0, "seed %" PRIu64 ": the job rolled back", seed);
        audited_pairs += history.audited_pairs;
        switches += history.switches;
    }
    ck_assert(count < PLACEMENT_SEEDS ||
              (switches > 0 && (audited_pairs > 0 || placed_shapes[_i].replicas == 1)));
}
END_TEST

static const struct shape elastic_shapes[] = {
    {.mode = "sync", .trainers = 3, .further_trainers = 2, .servers = 2, .replicas = 1},
    {.mode = "sync", .trainers = 1, .further_trainers = 3, .servers = 3, .replicas = 2},
    {.mode = "sync",
     .trainers = 2,
     .further_trainers = 1,
     .servers = 2,
     .replicas = 1,
     .tags = 130}};

/* A trainer freezes, or is cut off from one server, or leaves, or dies, or starts. */
static void change_trainers(struct world *world)
{
    size_t rank = scheduler_draw(world_rank_count(world));
    struct node *node = &world->ranks[rank];
    uint64_t kind = node->stays_down ? 5 : scheduler_draw(5);
    log_info("[change %" PRIu64 ", of rank %zu]", kind, rank);
    if (kind <= 1 && rank > 0) {
        uint64_t duration_ms = scheduler_draw(DEADLINE_MS);
        size_t one = draw_listed_server(world);
        for (size_t server = 0; server < SIMULATED_SERVERS_MAX; server++) {
            if (kind == 0 || server == one) {
                network_stall(server, &node->process, duration_ms);
            }
        }
        return;
    }
    node->stays_down = rank > 0 && (kind == 2 || kind == 3);
    node->stop |= kind == 2;
    node->process.is_killed |= kind != 2 && kind != 5;
}

/* Whoever is down after the last change never returns. */
START_TEST(trainers_come_and_go_and_no_step_is_repeated)
{
    struct outcome quiet = run_quietly(elastic_shapes[_i]);
    size_t regroups = 0;
    uint64_t seed;
    uint64_t count = world_seeds(PLACEMENT_SEEDS, &seed);
    for (uint64_t left = count; left-- > 0; seed++) {
        struct history history;
        struct world *world = &history.world;
        begin_history(&history, elastic_shapes[_i], seed);
        await_repair(&history);
        bool may_load = false;
        for (size_t i = 0; i < (size_t)2 * FAULTS_MOST && !history.has_saved_last; i++) {
            if (scheduler_draw(8) == 0) {
                begin_resize(&history, world->shape.replicas);
            }
            change_trainers(world);
            /* If all are gone just as the moved job is saved, it goes by their old file again. */
            may_load |=
                history.is_resizing && (world->ranks[0].stop || world->ranks[0].process.is_killed);
            clock_sleep_ms(scheduler_draw(FAULT_PAUSE_MS_MAX));
        }
        thread_join(&history.resizer);
        check_outcome(world, world_end(world), quiet);
        ck_assert_msg(history.loads == 0 || may_load, "seed %" PRIu64 ": the job rolled back",
                      seed);
        regroups += history.regroups;
    }
    ck_assert(count == 1 || regroups > count);
}
END_TEST

START_TEST(trainers_and_servers_come_and_go_with_the_same_bits)
{
    struct outcome quiet = run_quietly(elastic_shapes[_i]);
    uint64_t seed;
    for (uint64_t count = world_seeds(PLACEMENT_SEEDS, &seed); count-- > 0; seed++) {
        struct world world;
        world_begin(&world, elastic_shapes[_i], seed);
        for (size_t i = 0; i < (size_t)2 * FAULTS_MOST; i++) {
            clock_sleep_ms(scheduler_draw(FAULT_PAUSE_MS_MAX));
            (scheduler_draw(3) == 0 ? inflict_fault : change_trainers)(&world);
        }
        check_outcome(&world, world_end(&world), quiet);
    }
}
END_TEST

static void add_test(TCase *tests, const TTest *test, int shape_count)
{
    const char *only = getenv("SIMULATION_TEST");
    for (int shape = 0; shape < shape_count; shape++) {
        char name[128];
        snprintf(name, sizeof name, "%s:%d", test->name, shape);
        if (only == NULL || strstr(name, only) != NULL) {
            tcase_add_loop_test(tests, test, shape, shape + 1);
        }
    }
}

void unit_register(TCase *tests)
{
    /* One thread runs at a time, and they take turns faster on one core. */
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    scheduler_begin(0);
    add_test(tests, a_job_finishes_once_the_faults_end, COUNT_OF(shapes));
    add_test(tests, trainers_come_and_go_and_no_step_is_repeated, COUNT_OF(elastic_shapes));
    add_test(tests, trainers_and_servers_come_and_go_with_the_same_bits, 2);
    add_test(tests, one_loss_at_a_time_costs_no_step, COUNT_OF(placed_shapes));
    add_test(tests, a_job_with_a_placement_ends_with_the_same_bits_after_any_faults,
             COUNT_OF(placed_shapes));
}
