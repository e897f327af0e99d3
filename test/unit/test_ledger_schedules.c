/* Real ledgers, driven by model trainers through seeded random schedules. Requests reach the
 * servers in any order; replies are lost, so requests come again; trainers and servers restart.
 * Then the faults stop, and the job must finish with every batch applied exactly once on every
 * server. */
#include "common/base/hash.h"
#include "common/shard/ledger_ranks.h"
#include "test/unit/unit.h"

enum {
    MAX = 3,
    BATCHES = 8,
    SEEDS_PER_TEST = 500,
    FAULTY_EVENTS = 1500,
    EVENTS_MAX = 200000
};

/* Stands for the tables: how often each batch was applied, and in sync mode at which step. */
struct tables {
    uint64_t count[MAX][BATCHES], step[MAX][BATCHES];
};

struct server {
    struct ledger ledger;
    struct tables tables, cut;
    uint64_t staged[MAX]; /* 1 + the sequence number, or 0. */
    size_t slow_updates;  /* Let through, and not yet ended. */
    uint64_t cut_step;
};

enum stage {
    SURVEY,
    LOAD,
    OPEN,
    RELEASE,
    REPEAT_BARRIER,
    READ_MARKS,
    SEND,
    BARRIER,
    COMPLETE,
    STAY,
    IDLE,
    HOLD,
    SAVE
};

/* Has one request out to all servers. Each rank is one; so is rank 0's supervisor. */
struct actor {
    enum stage stage;
    bool answered[MAX], cutting[MAX];
    struct job_state replies[MAX];
    uint64_t own_marks[MAX]; /* As each server replied. */
    uint64_t generation, step, next;
    uint64_t marks[MAX];
};

struct world {
    uint64_t seed, draws;
    size_t server_count, trainer_count;
    bool sync;
    uint64_t batches[MAX], tokens[MAX], attempts[MAX], generations;
    bool has_joined[MAX][MAX];
    struct server servers[MAX];
    struct actor ranks[MAX], supervisor;
    struct tables saved;
    uint64_t saved_step, saved_marks[MAX];
    size_t saves, rollbacks;
};

#define EXPECT(world, condition)                                                                   \
    ((condition) ? (void)0                                                                         \
                 : ck_abort_msg("seed %llu: %s", (unsigned long long)(world)->seed, #condition))

static uint64_t draw(struct world *world, uint64_t bound)
{
    ASSERT(bound > 0);
    return hash_draw(world->seed, world->draws++) % bound;
}

static void begin(struct actor *actor, enum stage stage)
{
    actor->stage = stage;
    memset(actor->answered, 0, sizeof actor->answered);
    memset(actor->cutting, 0, sizeof actor->cutting);
}

static void start_server(struct world *world, size_t s)
{
    struct error err;
    struct server *server = &world->servers[s];
    ledger_fini(&server->ledger);
    *server = (struct server){0};
    struct join_request job = {
        .trainers = world->trainer_count, .workers = 1, .sync = world->sync, .supervised = 1};
    EXPECT(world, ledger_init(&server->ledger, &job, &err) == STATUS_OK);
    memset(world->has_joined[s], 0, sizeof world->has_joined[s]);
}

static struct seat seat_of(const struct world *world, size_t rank)
{
    return (struct seat){rank, world->tokens[rank], world->attempts[rank]};
}

/* The old connections can do nothing more, and the next request makes new ones. */
static void drop_connections(struct world *world, size_t rank)
{
    struct seat seat = seat_of(world, rank);
    for (size_t s = 0; s < world->server_count; s++) {
        if (world->has_joined[s][rank]) {
            ledger_disconnect(&world->servers[s].ledger, &seat);
        }
        world->has_joined[s][rank] = false;
    }
    world->attempts[rank]++;
}

static void start_trainer(struct world *world, size_t rank)
{
    drop_connections(world, rank);
    world->tokens[rank]++;
    world->ranks[rank] = (struct actor){.stage = SURVEY};
    if (rank == 0) {
        begin(&world->supervisor, IDLE);
    }
}

static void reach(struct world *world, size_t s, size_t rank)
{
    struct error err;
    struct ledger *ledger = &world->servers[s].ledger;
    struct seat old = {rank, ledger->ranks[rank].token, ledger->ranks[rank].attempt};
    struct join_request join = {.rank = rank,
                                .token = world->tokens[rank],
                                .attempt = world->attempts[rank],
                                .deadline_ms = 1000};
    if (!world->has_joined[s][rank]) {
        EXPECT(world, ledger_join(ledger, &join, 0, 0, &err) == STATUS_OK);
        EXPECT(world, ledger_admit(ledger, &old, 0, &err) == STATUS_UNAVAILABLE);
        world->has_joined[s][rank] = true;
    }
}

static void apply(struct server *server, size_t rank, uint64_t sequence)
{
    server->tables.count[rank][sequence]++;
    server->tables.step[rank][sequence] = server->ledger.sync ? server->ledger.step : 0;
}

static void apply_step_if_due(struct server *server)
{
    if (ledger_claim_step(&server->ledger)) {
        for (size_t rank = 0; rank < MAX; rank++) {
            if (server->staged[rank] != 0) {
                apply(server, rank, server->staged[rank] - 1);
            }
            server->staged[rank] = 0;
        }
        ledger_end_step(&server->ledger, server->ledger.generation);
    }
}

static enum status serve_send(struct world *world, struct server *server, size_t rank,
                              uint64_t sequence)
{
    enum verdict verdict = ledger_claim_send(
        &server->ledger, rank, &(struct send_request){.sequence = sequence, .steps = 1});
    EXPECT(world, verdict != VERDICT_TOO_LATE);
    if (verdict == VERDICT_APPLY) {
        apply(server, rank, sequence);
        server->slow_updates++;
    } else if (verdict == VERDICT_STAGE) {
        EXPECT(world, server->staged[rank] == 0);
        server->staged[rank] = sequence + 1;
    }
    return verdict == VERDICT_WAIT ? STATUS_AGAIN : STATUS_OK;
}

static enum status serve_load(struct world *world, struct server *server, uint64_t generation)
{
    struct error err;
    TRY(ledger_begin_load(&server->ledger, generation, 0, &err));
    if (server->ledger.applying > 0) {
        return STATUS_AGAIN;
    }
    if (server->ledger.phase == PHASE_LOADING) {
        server->tables = world->saved;
        memset(server->staged, 0, sizeof server->staged);
        ledger_end_load(
            &server->ledger, world->saved_step,
            (struct bytes){world->saved_marks, world->trainer_count * sizeof(uint64_t)});
    }
    return STATUS_OK;
}

static enum status serve_save(struct world *world, size_t s, struct actor *actor)
{
    struct error err;
    struct server *server = &world->servers[s];
    if (!actor->cutting[s]) {
        struct bytes marks = {actor->marks, world->trainer_count * sizeof(uint64_t)};
        EXPECT(world, ledger_begin_cut(&server->ledger, actor->step, marks, &err) == STATUS_OK);
        actor->cutting[s] = true;
    }
    if (ledger_cut_is_reached(&server->ledger)) {
        server->cut = server->tables;
        server->cut_step = server->ledger.step;
        ledger_end_cut(&server->ledger, HOLD_NEVER);
    }
    return server->ledger.cutting ? STATUS_AGAIN : STATUS_OK;
}

static enum status serve(struct world *world, size_t s, size_t rank, struct actor *actor)
{
    struct error err;
    struct server *server = &world->servers[s];
    struct ledger *ledger = &server->ledger;
    struct seat seat = seat_of(world, rank);
    reach(world, s, rank);
    EXPECT(world, ledger_admit(ledger, &seat, 0, &err) == STATUS_OK);
    if (actor->stage != SURVEY && actor->stage != LOAD) {
        TRY(ledger_check_generation(ledger, actor->generation, &err));
    }
    enum status status = STATUS_OK;
    switch (actor->stage) {
    case LOAD:
        return serve_load(world, server, actor->generation);
    case OPEN:
        ledger_open(ledger, 1);
        break;
    case SEND:
        return serve_send(world, server, rank, actor->next);
    case REPEAT_BARRIER:
    case BARRIER:
    case COMPLETE:
        status = actor->stage == COMPLETE ? ledger_complete(ledger, rank)
                                          : ledger_batch_barrier(ledger, rank, actor->step);
        apply_step_if_due(server);
        break;
    case RELEASE:
    case HOLD:
        status = ledger_hold(ledger, actor->stage == HOLD ? 0 : HOLD_NEVER);
        for (size_t r = 0; status == STATUS_OK && r < world->trainer_count; r++) {
            actor->marks[r] = MAX_OF(actor->marks[r], ledger->marks[r]);
        }
        break;
    case SAVE:
        return serve_save(world, s, actor);
    default:
        break;
    }
    actor->replies[s] = (struct job_state){.barrier = ledger->ranks[rank].barrier};
    actor->own_marks[s] = ledger->marks[rank];
    ledger_describe(ledger, &actor->replies[s]);
    return status;
}

static void after_survey(struct world *world, size_t rank, struct actor *actor)
{
    bool agreed = true;
    uint64_t barrier = 0;
    for (size_t s = 0; s < world->server_count; s++) {
        const struct job_state *state = &actor->replies[s];
        agreed &=
            state->phase == PHASE_RUNNING && state->generation == actor->replies[0].generation;
        barrier = MAX_OF(barrier, state->barrier);
    }
    if (agreed) {
        actor->generation = actor->replies[0].generation;
        actor->next = barrier;
        actor->step = barrier - 1;
        begin(actor, rank == 0 ? RELEASE : barrier > 0 ? REPEAT_BARRIER : READ_MARKS);
    } else if (rank == 0) {
        actor->generation = ++world->generations;
        world->rollbacks += world->saved_step > 0;
        begin(actor, LOAD);
    } else {
        begin(actor, SURVEY);
    }
}

/* A checkpoint is the same on every server, and its marks say just what it holds. */
static void after_save(struct world *world, const struct actor *actor)
{
    world->saved = world->servers[0].cut;
    world->saved_step = world->servers[0].cut_step;
    memcpy(world->saved_marks, actor->marks, sizeof actor->marks);
    world->saves++;
    for (size_t s = 0; s < world->server_count; s++) {
        EXPECT(world, world->servers[s].cut_step == world->saved_step);
        EXPECT(world, memcmp(&world->servers[s].cut, &world->saved, sizeof world->saved) == 0);
    }
    for (size_t i = 0; i < world->trainer_count * BATCHES; i++) {
        EXPECT(world, world->saved.count[i / BATCHES][i % BATCHES] ==
                          (i % BATCHES < actor->marks[i / BATCHES]));
    }
}

static void next_batch(const struct world *world, size_t rank, struct actor *actor)
{
    begin(actor, actor->next < world->batches[rank] ? SEND : COMPLETE);
}

/* All servers have answered. */
static void move_on(struct world *world, size_t rank, struct actor *actor)
{
    switch (actor->stage) {
    case SURVEY:
        after_survey(world, rank, actor);
        break;
    case LOAD:
    case OPEN:
        begin(actor, actor->stage == LOAD ? OPEN : SURVEY);
        break;
    case RELEASE:
    case REPEAT_BARRIER:
        begin(actor, actor->stage == RELEASE && actor->next > 0 ? REPEAT_BARRIER : READ_MARKS);
        break;
    case READ_MARKS:
        actor->step = actor->next = UINT64_MAX;
        for (size_t s = 0; s < world->server_count; s++) {
            actor->step = MIN_OF(actor->step, actor->replies[s].step);
            actor->next = MIN_OF(actor->next, actor->own_marks[s]);
        }
        next_batch(world, rank, actor);
        break;
    case SEND:
    case BARRIER:
        if (actor->stage == SEND && world->sync) {
            begin(actor, BARRIER);
            break;
        }
        actor->step++;
        actor->next++;
        next_batch(world, rank, actor);
        break;
    case HOLD:
        for (size_t s = 0; s < world->server_count; s++) {
            actor->step = MAX_OF(actor->step, actor->replies[s].step);
        }
        begin(actor, SAVE);
        break;
    case SAVE:
        after_save(world, actor);
        begin(actor, IDLE);
        break;
    default:
        begin(actor, STAY);
    }
}

static void deliver(struct world *world, bool is_faulty)
{
    size_t s = draw(world, world->server_count);
    size_t who = draw(world, world->trainer_count + 1);
    size_t rank = who == world->trainer_count ? 0 : who;
    struct actor *actor = who == world->trainer_count ? &world->supervisor : &world->ranks[rank];
    if (actor->stage == IDLE || actor->answered[s]) {
        return;
    }
    enum status status = serve(world, s, rank, actor);
    if (is_faulty && draw(world, 8) == 0) {
        drop_connections(world, rank);
    } else if (status == STATUS_STALE) {
        begin(&world->ranks[rank], SURVEY);
        if (rank == 0) {
            begin(&world->supervisor, IDLE);
        }
    } else if (status != STATUS_AGAIN) {
        EXPECT(world, status == STATUS_OK);
        actor->answered[s] = true;
        if (memchr(actor->answered, false, world->server_count) == NULL) {
            move_on(world, rank, actor);
        }
    }
}

static void take_event(struct world *world, bool is_faulty)
{
    struct server *server = &world->servers[draw(world, world->server_count)];
    uint64_t event = draw(world, 400);
    if (event < 60 && server->slow_updates > 0) {
        server->slow_updates--;
        ledger_end_apply(&server->ledger);
    } else if (event < 68 && is_faulty && world->supervisor.stage == IDLE &&
               world->ranks[0].stage >= SEND) {
        world->supervisor = (struct actor){.stage = HOLD, .generation = world->ranks[0].generation};
    } else if (event >= 396 && is_faulty) {
        start_trainer(world, draw(world, world->trainer_count));
    } else if (event == 395 && is_faulty) {
        /* A server that has answered a SAVE has its cut on disk. */
        struct server old = *server;
        start_server(world, (size_t)(server - world->servers));
        server->cut = old.cut;
        server->cut_step = old.cut_step;
    } else {
        deliver(world, is_faulty);
    }
}

static bool has_finished(const struct world *world)
{
    for (size_t s = 0; s < world->server_count; s++) {
        struct job_state state = {0};
        ledger_describe(&world->servers[s].ledger, &state);
        if (state.complete < world->trainer_count || state.phase != PHASE_RUNNING ||
            state.generation != world->ranks[0].generation) {
            return false;
        }
    }
    return true;
}

static void run_schedule(struct world *world)
{
    world->server_count = 1 + draw(world, MAX);
    world->trainer_count = 1 + draw(world, MAX);
    for (size_t s = 0; s < world->server_count; s++) {
        start_server(world, s);
    }
    for (size_t rank = 0; rank < world->trainer_count; rank++) {
        world->batches[rank] = draw(world, BATCHES + 1);
        start_trainer(world, rank);
    }
    for (size_t events = 0; events < FAULTY_EVENTS || !has_finished(world); events++) {
        EXPECT(world, events < EVENTS_MAX);
        take_event(world, events < FAULTY_EVENTS);
    }
    for (size_t s = 0; s < world->server_count; s++) {
        const struct tables *tables = &world->servers[s].tables;
        for (size_t i = 0; i < world->trainer_count * BATCHES; i++) {
            size_t batch = i % BATCHES;
            bool exists = batch < world->batches[i / BATCHES];
            EXPECT(world, tables->count[i / BATCHES][batch] == exists);
            /* In sync mode, step n is every rank's batch n, and nothing else. */
            EXPECT(world, tables->step[i / BATCHES][batch] == (exists && world->sync ? batch : 0));
        }
        ledger_fini(&world->servers[s].ledger);
    }
}

START_TEST(every_batch_is_applied_once_whatever_happens)
{
    size_t saves = 0;
    size_t rollbacks = 0;
    for (uint64_t i = 0; i < SEEDS_PER_TEST; i++) {
        static struct world world;
        world = (struct world){.seed = (uint64_t)_i * SEEDS_PER_TEST + i, .sync = _i % 2 == 0};
        run_schedule(&world);
        saves += world.saves;
        rollbacks += world.rollbacks;
    }
    ck_assert_uint_gt(saves, SEEDS_PER_TEST);
    ck_assert_uint_gt(rollbacks, SEEDS_PER_TEST / 2);
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_loop_test(tests, every_batch_is_applied_once_whatever_happens, 0, 8);
}
