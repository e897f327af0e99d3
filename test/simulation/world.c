#include "test/simulation/world.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "test/unit/unit.h"
#include "trainer/model/saved_model.h"
#include "trainer/run/trainer.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum {
    THREADS_MOST = 3,
    ROWS = 480
};

#ifdef __SANITIZE_ADDRESS__
#define SLOWDOWN 5
#else
#define SLOWDOWN 1
#endif

static uint64_t number_in(const char *variable, uint64_t otherwise)
{
    const char *text = getenv(variable);
    return text == NULL ? otherwise : strtoull(text, NULL, 10);
}

static bool is_sync(struct shape shape)
{
    return strcmp(shape.mode, "sync") == 0;
}

static void write_rows(const char *dir, struct shape shape)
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
}

void world_list(struct world *world, unsigned listed)
{
    struct shape shape = world->shape;
    char path[PATH_MAX + 16];
    world->listed = listed;
    snprintf(path, sizeof path, "%s/job.yaml", world->root);
    FILE *file = fopen(path, "w");
    ck_assert_ptr_nonnull(file);
    fprintf(file,
            "data: {train: train.csv, eval: train.csv, label: label, sparse: [user, item], "
            "dense: [], fields: {tags: {split: '|', pooling: mean}}}\n"
            "model: {type: fm, dim: 2}\n"
            "train: {mode: %s, epochs: %d, batch_size: %d, virtual_workers: 7}\n"
            "table: {%s}\n"
            "checkpoint: {dir: out, every: 25}\n"
            "cluster: {trainers: %zu, replicas: %zu, rpc_deadline: %dms, failover_after: %dms, "
            "pservers: [",
            shape.mode, shape.replicas > 0 ? 8 : 2, is_sync(shape) ? 16 : 8,
            shape.table != NULL ? shape.table : "", shape.trainers, MAX_OF(shape.replicas, 1),
            DEADLINE_MS, FAILOVER_MS);
    for (size_t i = 0; i < SIMULATED_SERVERS_MAX; i++) {
        if (listed >> i & 1) {
            fprintf(file, "'simulated:%zu', ", i + 1);
        }
    }
    fprintf(file, "]}\n");
    fclose(file);
}

void world_load_job(const struct world *world, uint64_t threads, struct job *job)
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
    bool is_long = world->has_long_outages && scheduler_draw(8) == 0;
    clock_sleep_ms(scheduler_draw(is_long ? 3 * DEADLINE_MS : 200));
}

static void *run_rank(void *argument)
{
    struct node *node = argument;
    struct world *world = node->world;
    scheduler_enter(&node->process);
    while (!node->is_done && !world->is_over) {
        if (node->stays_down) {
            clock_sleep_ms(20);
            continue;
        }
        struct trainer_options options = {.rank = node->index, .cores = 1, .stop = &node->stop};
        struct summary summary;
        struct error err = {0};
        node->stop = node->process.is_killed = false;
        struct job job;
        world_load_job(world, is_sync(world->shape) ? 1 + scheduler_draw(THREADS_MOST) : 1, &job);
        enum status status = trainer_train(&job, &options, &summary, &err);
        evaluation_fini(&summary.evaluation);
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
        if (node->stays_down) {
            clock_sleep_ms(100);
            continue;
        }
        char root[PATH_MAX + 48];
        node->disks += node->loses_disk;
        node->loses_disk = false;
        snprintf(root, sizeof root, "%s/disk-%zu-%zu", node->world->root, node->index, node->disks);
        mkdir(root, 0700);
        network_serve(node->index, node->world->shape.replicas > 0 ? root : node->world->root);
        log_info("[server %zu has ended]", node->index);
        pause_before_restart(node->world);
    }
    return NULL;
}

static size_t host_count(const struct world *world)
{
    return world->shape.replicas > 0 ? SIMULATED_SERVERS_MAX : world->shape.servers;
}

size_t world_rank_count(const struct world *world)
{
    return world->shape.trainers + world->shape.further_trainers;
}

bool world_has_finished(const struct world *world)
{
    bool result = true;
    for (size_t i = 0; i < world_rank_count(world); i++) {
        result = result && (world->ranks[i].is_done || world->ranks[i].stays_down);
    }
    return result;
}

static bool is_quiet(const struct world *world)
{
    bool result = world_has_finished(world);
    for (size_t i = 0; i < host_count(world); i++) {
        result = result && !network_is_stopping(i) && !network_is_stalled(i);
    }
    return result;
}

static struct outcome evaluate(const struct world *world)
{
    static const _Atomic bool never;
    struct job job;
    world_load_job(world, 1, &job);
    job.cluster.pservers.count = world->shape.replicas > 0 ? job.cluster.pservers.count : 0;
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
        nodes[i] = (struct node){.world = world,
                                 .index = i,
                                 .stays_down = run == run_rank && i >= world->shape.trainers};
        ASSERT_OK(thread_start(&nodes[i].thread, "node", run, &nodes[i], &err));
    }
}

void world_restart(struct world *world, size_t trainers)
{
    world->shape.trainers = trainers;
    world->is_over = false;
    world_list(world, world->listed);
    start_nodes(world, world->hosts, host_count(world), run_server);
    start_nodes(world, world->ranks, world_rank_count(world), run_rank);
}

void world_kill(struct world *world)
{
    world->is_over = true;
    for (size_t i = 0; i < world_rank_count(world); i++) {
        world->ranks[i].process.is_killed = true;
    }
    for (size_t i = 0; i < host_count(world); i++) {
        network_inflict(i, SERVER_KILLED);
    }
    for (size_t i = 0; i < host_count(world); i++) {
        thread_join(&world->hosts[i].thread);
    }
    for (size_t i = 0; i < world_rank_count(world); i++) {
        thread_join(&world->ranks[i].thread);
    }
}

void world_begin(struct world *world, struct shape shape, uint64_t seed)
{
    *world = (struct world){.seed = seed, .shape = shape, .listed = (1U << shape.servers) - 1};
    scheduler_begin(seed);
    scheduler_enter(&world->outsider);
    network_watch(NULL, NULL);
    ck_assert_ptr_nonnull(realpath(unit_scratch_dir(), world->root));
    write_rows(world->root, shape);
    world_restart(world, shape.trainers);
}

struct outcome world_end(struct world *world)
{
    for (uint64_t until_ms = clock_ms() + PATIENCE_MS; !is_quiet(world); clock_sleep_ms(100)) {
        ck_assert_msg(clock_ms() < until_ms, "seed %" PRIu64 ": no progress after the faults",
                      world->seed);
    }
    network_watch(NULL, NULL);
    struct outcome outcome = evaluate(world);
    world_kill(world);
    return outcome;
}

uint64_t world_seeds(uint64_t usual_count, uint64_t *first)
{
    *first = number_in("SIMULATION_SEED", 0);
    if (*first > 0) {
        log_open("simulation");
        return 1;
    }
    *first = number_in("SIMULATION_FIRST_SEED", 1);
    return number_in("SIMULATION_SEEDS", MAX_OF(usual_count / SLOWDOWN, 1));
}
