/* Whole jobs under seeded schedules: the real trainer, client, handlers, ledger and checkpoints, in
 * one process. Signals, kills and broken connections come at random, and whatever ends is started
 * again. Once the faults end the job must finish, and in sync mode with the model of a quiet run
 * on one trainer and one server. There each start of a rank has its own count of threads.
 *
 * SIMULATION_SEED=N runs that one schedule, and prints its log. SIMULATION_SEEDS=N sets how many
 * each test runs. */
#include "common/base/clock.h"
#include "common/base/log.h"
#include "test/simulation/network.h"
#include "test/unit/unit.h"
#include "trainer/model/saved_model.h"
#include "trainer/run/trainer.h"

#include <inttypes.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    TRAINERS_MOST = 3,
    THREADS_MOST = 3,
    ROWS = 480,
    DEADLINE_MS = 1000,
    FAULTS_MOST = 6,
    FAULT_PAUSE_MS_MAX = 400,
    PATIENCE_MS = 60000,
    SEEDS = 40
};

#ifdef __SANITIZE_ADDRESS__
#define SLOWDOWN 5
#else
#define SLOWDOWN 1
#endif

struct shape {
    const char *mode;
    size_t trainers, servers;
    int tags;              /* Ids in a row. With many, a server applies a step on its pool. */
    size_t later_trainers; /* If not 0, all are killed after the faults, and so many go on. */
};

struct node {
    struct world *world;
    size_t index;
    struct thread thread;
    struct process process;
    _Atomic bool stop;
    bool is_done;
};

struct world {
    uint64_t seed;
    struct shape shape;
    char root[PATH_MAX];
    struct node ranks[TRAINERS_MOST], hosts[SIMULATED_SERVERS_MAX];
    bool has_faults, is_over;
};

struct outcome {
    uint64_t step;
    double logloss;
};

static uint64_t number_in(const char *variable, uint64_t otherwise)
{
    const char *text = getenv(variable);
    return text == NULL ? otherwise : strtoull(text, NULL, 10);
}

static bool is_sync(struct shape shape)
{
    return strcmp(shape.mode, "sync") == 0;
}

static void write_job(const char *dir, struct shape shape)
{
    char path[PATH_MAX + 16];
    snprintf(path, sizeof path, "%s/train.csv", dir);
    FILE *file = fopen(path, "w");
    ck_assert_ptr_nonnull(file);
    fprintf(file, "label,user,item,tags\n");
    for (int row = 0; row < ROWS; row++) {
        fprintf(file, "%d,u%d,i%d,0", row % 7 < 2 || row % 11 == 0, row % 7, row % 13);
        for (int tag = 0; tag < shape.tags; tag++) {
            fprintf(file, "|%d", (row * shape.tags + tag) % 2500);
        }
        fprintf(file, "\n");
    }
    fclose(file);
    snprintf(path, sizeof path, "%s/job.yaml", dir);
    file = fopen(path, "w");
    ck_assert_ptr_nonnull(file);
    fprintf(file,
            "data: {train: train.csv, eval: train.csv, label: label, sparse: [user, item], "
            "dense: [], fields: {tags: {split: '|', pooling: mean}}}\n"
            "model: {type: fm, dim: 2}\n"
            "train: {mode: %s, epochs: 2, batch_size: %d, virtual_workers: 7}\n"
            "checkpoint: {dir: out, every: 25}\n"
            "cluster: {trainers: %zu, rpc_deadline: %dms, pservers: [",
            shape.mode, is_sync(shape) ? 16 : 8, shape.trainers, DEADLINE_MS);
    for (size_t i = 0; i < shape.servers; i++) {
        fprintf(file, "%s'simulated:%zu'", i > 0 ? ", " : "", i + 1);
    }
    fprintf(file, "]}\n");
    fclose(file);
}

static void load_job(const struct world *world, uint64_t threads, struct job *job)
{
    char path[PATH_MAX + 16];
    char text[48];
    const char *setting = text;
    struct error err;
    snprintf(path, sizeof path, "%s/job.yaml", world->root);
    snprintf(text, sizeof text, "train.threads=%" PRIu64, threads);
    ASSERT_OK(job_load(job, path, &setting, 1, &err));
}

/* Mostly soon, and now and then only after the others have given up. */
static void pause_before_restart(const struct world *world)
{
    bool is_long = world->has_faults && scheduler_draw(8) == 0;
    clock_sleep_ms(scheduler_draw(is_long ? 3 * DEADLINE_MS : 200));
}

static void *run_rank(void *argument)
{
    struct node *node = argument;
    struct world *world = node->world;
    scheduler_enter(&node->process);
    while (!node->is_done && !world->is_over) {
        struct trainer_options options = {.rank = node->index, .cores = 1, .stop = &node->stop};
        struct summary summary;
        struct error err = {0};
        node->stop = node->process.is_killed = false;
        struct job job;
        load_job(world, is_sync(world->shape) ? 1 + scheduler_draw(THREADS_MOST) : 1, &job);
        enum status status = trainer_train(&job, &options, &summary, &err);
        job_fini(&job);
        log_info("[rank %zu ends with %d: %s]", node->index, status_exit_code(status), err.message);
        /* A scheduler starts a rank again after any failure but one of the user's making. */
        ck_assert_msg(status_exit_code(status) < 2, "seed %" PRIu64 ": %s", world->seed,
                      err.message);
        node->is_done = status == STATUS_OK;
        pause_before_restart(world);
    }
    return NULL;
}

static void *run_server(void *argument)
{
    struct node *node = argument;
    while (!node->world->is_over) {
        network_serve(node->index, node->world->root);
        log_info("[server %zu has ended]", node->index);
        pause_before_restart(node->world);
    }
    return NULL;
}

static void inflict_fault(struct world *world)
{
    size_t rank = scheduler_draw(2) * scheduler_draw(world->shape.trainers);
    size_t server = scheduler_draw(world->shape.servers);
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

static bool is_quiet(const struct world *world)
{
    bool result = true;
    for (size_t i = 0; i < world->shape.trainers; i++) {
        result = result && world->ranks[i].is_done;
    }
    for (size_t i = 0; i < world->shape.servers; i++) {
        result = result && !network_is_stopping(i);
    }
    return result;
}

static struct outcome evaluate(const struct world *world)
{
    static const _Atomic bool never;
    struct job job;
    load_job(world, 1, &job);
    job.cluster.pservers.count = 0;
    struct setup setup;
    struct saved_model model;
    struct dataset *dataset;
    struct evaluation evaluation = {0};
    struct error err;
    ASSERT_OK(setup_init(&setup, &job, &err));
    ASSERT_OK(dataset_open_eval(&job, &dataset, &err));
    ASSERT_OK(saved_model_open(&model, &setup, (struct checkpoint_selector){0}, &never, &err));
    ASSERT_OK(evaluation_run(&model.scorer, dataset, &evaluation, &err));
    struct outcome outcome = {model.step, evaluation.heads[0].values[MEASURE_LOGLOSS]};
    evaluation_fini(&evaluation);
    saved_model_close(&model);
    dataset_close(dataset);
    setup_fini(&setup);
    job_fini(&job);
    return outcome;
}

static void start_nodes(struct world *world, struct node *nodes, size_t count, void *(*run)(void *))
{
    struct error err;
    for (size_t i = 0; i < count; i++) {
        nodes[i] = (struct node){.world = world, .index = i};
        ASSERT_OK(thread_start(&nodes[i].thread, "node", run, &nodes[i], &err));
    }
}

static void start_all(struct world *world)
{
    world->is_over = false;
    write_job(world->root, world->shape);
    start_nodes(world, world->hosts, world->shape.servers, run_server);
    start_nodes(world, world->ranks, world->shape.trainers, run_rank);
}

static void kill_all(struct world *world)
{
    world->is_over = true;
    for (size_t i = 0; i < world->shape.trainers; i++) {
        world->ranks[i].process.is_killed = true;
    }
    for (size_t i = 0; i < world->shape.servers; i++) {
        network_inflict(i, SERVER_KILLED);
        thread_join(&world->hosts[i].thread);
    }
    for (size_t i = 0; i < world->shape.trainers; i++) {
        thread_join(&world->ranks[i].thread);
    }
}

static struct outcome simulate(struct shape shape, uint64_t seed, bool has_faults)
{
    struct world world = {.seed = seed, .shape = shape, .has_faults = has_faults};
    scheduler_begin(seed);
    ck_assert_ptr_nonnull(realpath(unit_scratch_dir(), world.root));
    start_all(&world);
    for (uint64_t left = has_faults ? 1 + scheduler_draw(FAULTS_MOST) : 0; left > 0; left--) {
        clock_sleep_ms(scheduler_draw(FAULT_PAUSE_MS_MAX));
        inflict_fault(&world);
    }
    world.has_faults = false;
    if (has_faults && shape.later_trainers > 0) {
        kill_all(&world);
        world.shape.trainers = shape.later_trainers;
        start_all(&world);
    }
    for (uint64_t until_ms = clock_ms() + PATIENCE_MS; !is_quiet(&world); clock_sleep_ms(100)) {
        ck_assert_msg(clock_ms() < until_ms, "seed %" PRIu64 ": no progress after the faults",
                      seed);
    }
    kill_all(&world);
    return evaluate(&world);
}

static const struct shape shapes[] = {
    {"sync", 2, 1, 130, 3}, {"sync", 3, 2, 0, 0}, {"async", 2, 2, 0, 0}, {"geo", 2, 2, 0, 0}};

START_TEST(a_job_finishes_once_the_faults_end)
{
    struct shape shape = shapes[_i];
    struct outcome quiet =
        simulate(is_sync(shape) ? (struct shape){"sync", 1, 1, shape.tags, 0} : shape, 0, false);
    uint64_t first = number_in("SIMULATION_SEED", 0);
    uint64_t count = first > 0 ? 1 : number_in("SIMULATION_SEEDS", SEEDS / SLOWDOWN);
    if (first > 0) {
        log_open(shape.mode);
    }
    for (uint64_t seed = MAX_OF(first, 1); count-- > 0; seed++) {
        struct outcome outcome = simulate(shape, seed, true);
        bool is_same = is_sync(shape) ? outcome.logloss == quiet.logloss
                                      : outcome.logloss < quiet.logloss + 0.1;
        ck_assert_msg(outcome.step == quiet.step && is_same,
                      "seed %" PRIu64 ": step %" PRIu64 " and logloss %.17g, not %" PRIu64
                      " and %.17g",
                      seed, outcome.step, outcome.logloss, quiet.step, quiet.logloss);
    }
}
END_TEST

void unit_register(TCase *tests)
{
    /* One thread runs at a time, and they take turns faster on one core. */
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    scheduler_begin(0);
    tcase_add_loop_test(tests, a_job_finishes_once_the_faults_end, 0, COUNT_OF(shapes));
}
