/* Whole training runs on several places, and the ways in which they fail. */
#include "test/unit/crew.h"
#include "test/unit/gpus.h"
#include "test/unit/unit.h"

#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static struct error err;

static const struct {
    enum optimizer_type optimizer;
    enum reduce_strategy reduce;
    bool fused, resident;
} variants[] = {
    {OPTIMIZER_ADAM, REDUCE_ALL, true, true},
    {OPTIMIZER_ADAM, REDUCE_TO_OWNER, true, true},
    {OPTIMIZER_ADAGRAD, REDUCE_TO_OWNER, false, true},
    {OPTIMIZER_SGD, REDUCE_ALL, false, true},
    {OPTIMIZER_ADAM, REDUCE_ALL, true, false},
    {OPTIMIZER_ADAGRAD, REDUCE_TO_OWNER, true, false},
};

enum {
    VARIANTS = COUNT_OF(variants)
};

static void *emulation_symbol(const char *name)
{
    void *library = dlopen(getenv("SHERD_CUDA_LIBRARY"), RTLD_NOW);
    ck_assert_ptr_nonnull(library);
    return dlsym(library, name);
}

static struct crew *variant(int number, size_t ranks, bool on_gpus)
{
    struct crew *crew = crew_create(ranks, variants[number].optimizer);
    crew->job.train.build_strategy.reduce = variants[number].reduce;
    crew->job.train.build_strategy.fuse_all_reduce = variants[number].fused;
    crew->options.resident = variants[number].resident;
    if (on_gpus) {
        gpus_assign(&crew->job, 0, ranks);
    }
    return crew;
}

/* Compares the ranks from 0 that this process ran. */
static void compare_with_a_run_by_hand(const struct crew *crew, double tolerance)
{
    struct crew *expected = crew_create(crew->ranks, crew->job.train.dense_optimizer.type);
    float first = expected->row[0];
    crew_run_by_hand(expected);
    ck_assert_float_gt(fabsf(expected->row[0] - first), 1e-3F);
    assert_close(crew->row, expected->row, crew->row_floats, tolerance);
    for (size_t rank = 0; rank < crew->ranks / crew->job.cluster.trainers; rank++) {
        assert_close(crew->members[rank].scores, expected->members[rank].scores, CREW_ROWS,
                     tolerance / 2);
    }
    crew_destroy(expected);
}

START_TEST(cpu_places_give_the_bits_of_the_shards)
{
    struct crew *crew = variant(_i % VARIANTS, _i < VARIANTS ? 1 : 3, false);
    ASSERT_OK(crew_run(crew, &err));
    compare_with_a_run_by_hand(crew, 0);
    crew_destroy(crew);
}
END_TEST

START_TEST(gpus_match_the_cpu_after_50_steps)
{
    struct crew *crew = variant(_i % VARIANTS, (size_t)1 << _i / VARIANTS, true);
    ASSERT_OK(crew_run(crew, &err));
    compare_with_a_run_by_hand(crew, 1e-4);
    crew_destroy(crew);
}
END_TEST

START_TEST(a_run_on_gpus_repeats_its_bits)
{
    struct crew *crews[2];
    for (size_t i = 0; i < 2; i++) {
        crews[i] = variant(0, gpus_count(), true);
        ASSERT_OK(crew_run(crews[i], &err));
    }
    assert_close(crews[0]->row, crews[1]->row, crews[0]->row_floats, 0);
    crew_destroy(crews[0]);
    crew_destroy(crews[1]);
}
END_TEST

START_TEST(an_uploaded_state_goes_on_where_it_was)
{
    struct crew *crew = variant(1, MIN_OF(gpus_count(), 2), _i);
    struct crew *expected = variant(1, crew->ranks, false);
    for (int round = 0; round < 2; round++) {
        crew->steps = expected->steps = 10;
        ASSERT_OK(crew_run(crew, &err));
        replicas_destroy(crew->replicas);
        crew->replicas = NULL;
        crew_run_by_hand(expected);
    }
    ck_assert_float_eq(crew->row[crew->row_floats - 1], 20);
    assert_close(crew->row, expected->row, crew->row_floats, _i ? 1e-4 : 0);
    crew_destroy(crew);
    crew_destroy(expected);
}
END_TEST

START_TEST(the_strategy_decides_the_collectives_and_the_scale)
{
    /* The model has 14 variables. Of 2 owners, each has a reduce and a broadcast, and one variable
     * lies across both. Unless it is fused with the gradient, the tail goes alone. */
    static const size_t collectives[VARIANTS] = {1, 2 + 1 + 2, 15 + 1 + 2, 14 + 1, 1, 1 + 1};
    struct crew *crew = variant(_i, 2, false);
    crew->steps = 8;
    crew->job.train.build_strategy.gradient_scale = _i % 2 ? SCALE_SUM : SCALE_MEAN;
    ASSERT_OK(crew_run(crew, &err));
    const struct replicas_totals *totals = &crew->members[1].first;
    ck_assert_uint_eq(totals->collectives, collectives[_i]);
    ck_assert_uint_eq(totals->active, 2);
    ck_assert_double_eq_tol(totals->scale * totals->weight, _i % 2 ? 2 : 1, 1e-6);
    crew_destroy(crew);
}
END_TEST

/* Runs two trainers. The second is a child process, forked before any use of CUDA. */
static enum status run_two_trainers(struct crew *crew)
{
    struct communicator_id id;
    int channel[2];
    ck_assert_int_eq(pipe(channel), 0);
    pid_t child = fork();
    ck_assert_int_ge(child, 0);
    close(channel[child == 0]);
    crew->job.cluster.trainers = 2;
    crew->trainer = child == 0;
    crew->options.id = &id;
    gpus_assign(&crew->job, crew->trainer * crew->ranks / 2, crew->ranks / 2);
    if (child == 0) {
        bool done =
            read(channel[0], &id, sizeof id) == sizeof id && crew_run(crew, &err) == STATUS_OK;
        if (crew->members[crew->ranks - 1].leaves_after == 0) {
            crew_destroy(crew);
        }
        _exit(!done);
    }
    ASSERT_OK(crew_compile(crew, &err));
    ASSERT_OK(replicas_make_id(crew->program, &id, &err));
    ck_assert_int_eq(write(channel[1], &id, sizeof id), sizeof id);
    enum status status = crew_run(crew, &err);
    int result;
    ck_assert_int_eq(waitpid(child, &result, 0), child);
    ck_assert_int_eq(result, 0);
    crew->options.id = NULL;
    return status;
}

START_TEST(an_all_reduce_spans_trainers)
{
    struct crew *crew = variant(_i, gpus_count() / 2 * 2, false);
    ASSERT_OK(run_two_trainers(crew));
    compare_with_a_run_by_hand(crew, 1e-4);
    crew_destroy(crew);
}
END_TEST

START_TEST(a_dead_trainer_ends_the_others_wait)
{
    struct crew *crew = variant(0, 2, false);
    crew->options.deadline_ms = gpus_are_emulated() ? 2000 : 30000;
    crew->members[1].leaves_after = 3;
    ck_assert_int_eq(run_two_trainers(crew), STATUS_UNAVAILABLE);
    ck_assert_uint_eq(crew->members[0].first.active, 2);
    crew_destroy(crew);
}
END_TEST

START_TEST(cpu_places_cannot_span_trainers)
{
    struct crew *crew = variant(0, 1, false);
    crew->options.id = &(struct communicator_id){0};
    ck_assert_int_eq(crew_run(crew, &err), STATUS_INVALID);
    ASSERT_CONTAINS(err.message, "needs train.device: cuda");
    crew_destroy(crew);
}
END_TEST

START_TEST(an_absent_place_ends_the_others_wait)
{
    struct crew *crew = variant(0, 3, false);
    crew->options.deadline_ms = 50;
    crew->members[2].absent = true;
    ck_assert_int_eq(crew_run(crew, &err), STATUS_UNAVAILABLE);
    ASSERT_CONTAINS(err.message, "not all of the 3 ranks");
    ck_assert_int_eq(crew->members[1].status, STATUS_UNAVAILABLE);
    crew_destroy(crew);
}
END_TEST

START_TEST(divergence_on_one_place_stops_all)
{
    struct crew *crew = variant(0, _i ? gpus_count() : 3, _i);
    crew->members[0].sample->columns[0] = INFINITY;
    ck_assert_int_eq(crew_run(crew, &err), STATUS_DIVERGED);
    ck_assert_int_eq(crew->members[crew->ranks - 1].status, STATUS_DIVERGED);
    crew_destroy(crew);
}
END_TEST

/* The loss stays finite, and so would Adam's step. */
START_TEST(a_gradient_that_a_shard_would_refuse_is_divergence)
{
    struct crew *crew = variant(0, 1, _i);
    crew->steps = 1;
    crew->members[0].sample->columns[0] = 1e25F;
    crew->members[0].sample->columns[2] = -1e25F;
    ck_assert_int_eq(crew_run(crew, &err), STATUS_DIVERGED);
    ASSERT_CONTAINS(err.message, "a dense parameter is not finite");
    crew_destroy(crew);
}
END_TEST

static void *abort_soon(void *replicas)
{
    usleep(50000); /* Passes without it too, but then rarely interrupts a wait. */
    replicas_abort(replicas, "interrupted");
    return NULL;
}

/* On the CPU a place is missing; on GPUs the collective itself hangs. */
START_TEST(another_thread_can_abort)
{
    struct crew *crew = variant(0, 2, _i);
    crew->options.deadline_ms = UINT32_MAX;
    crew->members[1].absent = !_i;
    setenv("SHERD_EMULATED_FAULT", "hang", 1);
    ASSERT_OK(crew_compile(crew, &err));
    ASSERT_OK(replicas_create(crew->program, &crew->options, &crew->replicas, &err));
    struct thread thread = {0};
    ASSERT_OK(thread_start(&thread, "abort", abort_soon, crew->replicas, &err));
    ck_assert_int_eq(crew_run(crew, &err), STATUS_CANCELLED);
    ck_assert_str_eq(err.message, "interrupted");
    thread_join(&thread);
    crew_destroy(crew);
}
END_TEST

START_TEST(the_self_test_names_rank_cause_and_remedy)
{
    static const char *const faults[][2] = {{"hang", "not all of the 2 ranks"},
                                            {"shared_memory", "shared memory segment"},
                                            {"wrong_sum", "wrong numbers"}};
    struct crew *crew = variant(0, 2, true);
    crew->options.deadline_ms = 1000;
    setenv("SHERD_EMULATED_FAULT", faults[_i][0], 1);
    ck_assert_int_ne(crew_run(crew, &err), STATUS_OK);
    ASSERT_CONTAINS(err.message, "rank 0 of 2, on GPU 0, failed");
    ASSERT_CONTAINS(err.message, faults[_i][1]);
    ASSERT_CONTAINS(crew->members[0].err.message, "NCCL_DEBUG");
    ck_assert(strstr(err.message, "NCCL_P2P_DISABLE") != NULL ||
              strstr(crew->members[1].err.message, "NCCL_P2P_DISABLE") != NULL);
    crew_destroy(crew);
}
END_TEST

START_TEST(an_absent_trainer_fails_the_connection)
{
    struct crew *crew = variant(0, 2, true);
    struct communicator_id id;
    crew->job.cluster.trainers = 2;
    crew->options = (struct replicas_options){.id = &id, .resident = true, .deadline_ms = 100};
    ASSERT_OK(crew_compile(crew, &err));
    ASSERT_OK(replicas_make_id(crew->program, &id, &err));
    ck_assert_int_eq(crew_run(crew, &err), STATUS_UNAVAILABLE);
    ASSERT_CONTAINS(err.message, "failed to connect");
    crew_destroy(crew);
}
END_TEST

START_TEST(a_communicator_that_never_lets_go_is_left_behind)
{
    struct crew *crew = variant(0, 2, true);
    struct communicator_id id;
    crew->job.cluster.trainers = 2;
    crew->options = (struct replicas_options){.id = &id, .resident = true, .deadline_ms = 100};
    setenv("SHERD_EMULATED_FAULT", "stuck_release", 1);
    ASSERT_OK(crew_compile(crew, &err));
    struct compiled_program *bystander = crew->program; /* Like that of an evaluation. */
    ASSERT_OK(crew_compile(crew, &err));
    ASSERT_OK(replicas_make_id(crew->program, &id, &err));
    ck_assert_int_eq(crew_run(crew, &err), STATUS_UNAVAILABLE);
    struct program_output output;
    for (int i = 0; i < 2; i++) {
        ck_assert_int_eq(program_predict(i ? bystander : crew->program, 0,
                                         &crew->members[0].sample->input, &output, &err),
                         STATUS_IO);
        ASSERT_CONTAINS(err.message, "stuck in NCCL");
    }
    long (*fail_call)(long) = (long (*)(long))emulation_symbol("emulation_fail_call");
    fail_call(1);
    program_destroy(bystander);
    ck_assert_msg(fail_call(0) == 1, "CUDA was called to free a device");
    crew_destroy(crew);
}
END_TEST

/* The emulation runs a kernel only when the host waits for it. */
START_TEST(the_host_does_not_wait_before_the_collectives)
{
    long (*kernels_run)(void) = (long (*)(void))emulation_symbol("emulation_kernels_run");
    struct crew *crew = variant(0, 1, true);
    crew->steps = 1;
    ASSERT_OK(crew_run(crew, &err));
    struct program_input input = crew->members[0].sample->input;
    input.dense = NULL;
    struct program_output output;
    struct replicas_totals totals;
    long before = kernels_run();
    ASSERT_OK(replicas_train(crew->replicas, 0, &input, &output, &err));
    ck_assert_int_eq(kernels_run(), before);
    ASSERT_OK(replicas_update(crew->replicas, 0, &totals, &err));
    ck_assert_int_gt(kernels_run(), before);
    ck_assert_double_gt(output.loss_sum, 0);
    ck_assert_float_eq((float)totals.weight, (float)output.weight);
    crew_destroy(crew);
}
END_TEST

START_TEST(a_step_that_was_given_up_ends_before_the_next_begins)
{
    long (*kernels_run)(void) = (long (*)(void))emulation_symbol("emulation_kernels_run");
    struct crew *crew = variant(0, 1, true);
    const struct program_input *input = &crew->members[0].sample->input;
    struct program_output output;
    ASSERT_OK(crew_compile(crew, &err));
    long before = kernels_run();
    ASSERT_OK(program_start_training(crew->program, 0, input, &err));
    ck_assert_int_eq(kernels_run(), before);
    ASSERT_OK(program_start_training(crew->program, 0, input, &err));
    long one_step = kernels_run() - before;
    ASSERT_OK(program_finish(crew->program, 0, &output, &err));
    ck_assert_int_gt(one_step, 0);
    ck_assert_int_eq(kernels_run() - before, 2 * one_step);
    crew_destroy(crew);
}
END_TEST

/* Fails the N-th call of CUDA, cuBLAS or NCCL, for every N on one GPU and for a sample on two. */
START_TEST(no_failed_call_goes_unnoticed)
{
    setenv("TMPDIR", unit_scratch_dir(), 1);
    long (*fail_call)(long) = (long (*)(long))emulation_symbol("emulation_fail_call");
    long call = 1;
    for (bool reached = true; reached; call += _i == 1 ? 1 : 7) {
        struct crew *crew = variant(1, _i, true);
        crew->steps = 1;
        fail_call(call);
        enum status status = crew_run(crew, &err);
        reached = fail_call(0) == 0;
        ck_assert_msg(reached == (status != STATUS_OK), "call %ld gave status %d", call, status);
        crew_destroy(crew);
    }
    ck_assert_int_gt(call, 100);
}
END_TEST

void unit_register(TCase *tests)
{
    gpus_choose_library();
    int sizes = 1 + (gpus_count() >= 2) + (gpus_count() >= 4);
    tcase_add_loop_test(tests, cpu_places_give_the_bits_of_the_shards, 0, 2 * VARIANTS);
    tcase_add_loop_test(tests, gpus_match_the_cpu_after_50_steps, 0, sizes * VARIANTS);
    tcase_add_test(tests, a_run_on_gpus_repeats_its_bits);
    tcase_add_loop_test(tests, an_uploaded_state_goes_on_where_it_was, 0, 2);
    tcase_add_loop_test(tests, the_strategy_decides_the_collectives_and_the_scale, 0, VARIANTS);
    tcase_add_test(tests, cpu_places_cannot_span_trainers);
    tcase_add_test(tests, an_absent_place_ends_the_others_wait);
    tcase_add_loop_test(tests, divergence_on_one_place_stops_all, 0, 2);
    tcase_add_loop_test(tests, a_gradient_that_a_shard_would_refuse_is_divergence, 0, 2);
    if (gpus_count() >= 2) {
        tcase_add_loop_test(tests, an_all_reduce_spans_trainers, 0, 2);
        tcase_add_test(tests, a_dead_trainer_ends_the_others_wait);
        tcase_add_test(tests, an_absent_trainer_fails_the_connection);
    }
    if (gpus_are_emulated()) {
        tcase_add_loop_test(tests, another_thread_can_abort, 0, 2);
        tcase_add_loop_test(tests, the_self_test_names_rank_cause_and_remedy, 0, 3);
        tcase_add_test(tests, a_communicator_that_never_lets_go_is_left_behind);
        tcase_add_test(tests, the_host_does_not_wait_before_the_collectives);
        tcase_add_test(tests, a_step_that_was_given_up_ends_before_the_next_begins);
        tcase_add_loop_test(tests, no_failed_call_goes_unnoticed, 1, 3);
    }
}
