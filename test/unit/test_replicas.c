/* Whole training runs on several places, and the ways in which they fail. */
#include "test/unit/gpus.h"
#include "test/unit/replica_rig.h"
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

static struct replica_rig *variant(int number, size_t ranks)
{
    struct replica_rig *rig = replica_rig_create(ranks, variants[number].optimizer);
    rig->job.train.build_strategy.reduce = variants[number].reduce;
    rig->job.train.build_strategy.fuse_all_reduce = variants[number].fused;
    rig->options.resident = variants[number].resident;
    gpus_assign(&rig->job, 0, ranks);
    return rig;
}

/* Compares the ranks from 0 that this process ran. */
static void compare_with_a_run_by_hand(const struct replica_rig *rig, double tolerance)
{
    struct replica_rig *expected =
        replica_rig_create(rig->ranks, rig->job.train.dense_optimizer.type);
    float first = expected->row[0];
    replica_rig_run_by_hand(expected);
    ck_assert_float_gt(fabsf(expected->row[0] - first), 1e-3F);
    assert_close(rig->row, expected->row, rig->row_floats, tolerance);
    for (size_t rank = 0; rank < rig->ranks / rig->job.cluster.trainers; rank++) {
        assert_close(rig->members[rank].scores, expected->members[rank].scores, RIG_ROWS,
                     tolerance / 2);
    }
    replica_rig_destroy(expected);
}

START_TEST(gpus_match_the_cpu_after_50_steps)
{
    struct replica_rig *rig = variant(_i % VARIANTS, (size_t)1 << _i / VARIANTS);
    ASSERT_OK(replica_rig_run(rig, &err));
    compare_with_a_run_by_hand(rig, 1e-4);
    replica_rig_destroy(rig);
}
END_TEST

START_TEST(a_run_on_gpus_repeats_its_bits)
{
    struct replica_rig *rigs[2];
    for (size_t i = 0; i < 2; i++) {
        rigs[i] = variant(0, gpus_count());
        ASSERT_OK(replica_rig_run(rigs[i], &err));
    }
    assert_close(rigs[0]->row, rigs[1]->row, rigs[0]->row_floats, 0);
    replica_rig_destroy(rigs[0]);
    replica_rig_destroy(rigs[1]);
}
END_TEST

START_TEST(an_uploaded_state_goes_on_where_it_was)
{
    struct replica_rig *rig = variant(1, MIN_OF(gpus_count(), 2));
    struct replica_rig *expected = variant(1, rig->ranks);
    for (int round = 0; round < 2; round++) {
        rig->steps = expected->steps = 10;
        ASSERT_OK(replica_rig_run(rig, &err));
        replicas_destroy(rig->replicas);
        rig->replicas = NULL;
        replica_rig_run_by_hand(expected);
    }
    ck_assert_float_eq(rig->row[rig->row_floats - 1], 20);
    assert_close(rig->row, expected->row, rig->row_floats, 1e-4);
    replica_rig_destroy(rig);
    replica_rig_destroy(expected);
}
END_TEST

START_TEST(the_strategy_decides_the_collectives_and_the_scale)
{
    /* The model has 14 variables. Of 2 owners, each has a reduce and a broadcast, and one variable
     * lies across both. Unless it is fused with the gradient, the tail goes alone. */
    static const size_t collectives[VARIANTS] = {1, 2 + 1 + 2, 15 + 1 + 2, 14 + 1, 1, 1 + 1};
    struct replica_rig *rig = variant(_i, 2);
    rig->steps = 8;
    rig->job.train.mode = TRAIN_SYNC;
    rig->job.train.batch_size = rig->job.train.virtual_workers = 3;
    rig->job.train.build_strategy.gradient_scale = _i % 2 ? SCALE_SUM : SCALE_MEAN;
    ASSERT_OK(replica_rig_run(rig, &err));
    const struct replicas_totals *totals = &rig->members[1].first;
    ck_assert_uint_eq(totals->collectives, collectives[_i]);
    ck_assert_double_eq_tol(totals->scale * totals->weight, _i % 2 ? 3 : 1, 1e-6);
    replica_rig_destroy(rig);
}
END_TEST

/* Runs two trainers. The second is a child process, forked before any use of CUDA. */
static enum status run_two_trainers(struct replica_rig *rig)
{
    struct communicator_id id;
    int channel[2];
    ck_assert_int_eq(pipe(channel), 0);
    pid_t child = fork();
    ck_assert_int_ge(child, 0);
    close(channel[child == 0]);
    rig->job.cluster.trainers = 2;
    rig->trainer = child == 0;
    rig->options.id = &id;
    gpus_assign(&rig->job, rig->trainer * rig->ranks / 2, rig->ranks / 2);
    if (child == 0) {
        bool done = read(channel[0], &id, sizeof id) == sizeof id &&
                    replica_rig_run(rig, &err) == STATUS_OK;
        if (rig->members[rig->ranks - 1].leaves_after == 0) {
            replica_rig_destroy(rig);
        }
        _exit(!done);
    }
    ASSERT_OK(replica_rig_compile(rig, &err));
    ASSERT_OK(replicas_make_id(rig->program, &id, &err));
    ck_assert_int_eq(write(channel[1], &id, sizeof id), sizeof id);
    enum status status = replica_rig_run(rig, &err);
    int result;
    ck_assert_int_eq(waitpid(child, &result, 0), child);
    ck_assert_int_eq(result, 0);
    rig->options.id = NULL;
    return status;
}

START_TEST(an_all_reduce_spans_trainers)
{
    struct replica_rig *rig = variant(_i, gpus_count() / 2 * 2);
    ASSERT_OK(run_two_trainers(rig));
    compare_with_a_run_by_hand(rig, 1e-4);
    replica_rig_destroy(rig);
}
END_TEST

START_TEST(a_dead_trainer_ends_the_others_wait)
{
    struct replica_rig *rig = variant(0, 2);
    rig->options.deadline_ms = gpus_are_emulated() ? 2000 : 30000;
    rig->members[1].leaves_after = 3;
    ck_assert_int_eq(run_two_trainers(rig), STATUS_UNAVAILABLE);
    ck_assert_uint_eq(rig->members[0].first.votes, 1 | 2);
    replica_rig_destroy(rig);
}
END_TEST

START_TEST(an_absent_place_ends_the_others_wait)
{
    struct replica_rig *rig = variant(0, 3);
    rig->options.deadline_ms = 50;
    rig->members[2].absent = true;
    ck_assert_int_eq(replica_rig_run(rig, &err), STATUS_UNAVAILABLE);
    ASSERT_CONTAINS(err.message, "not all of the 3 ranks");
    ck_assert_int_eq(rig->members[1].status, STATUS_UNAVAILABLE);
    replica_rig_destroy(rig);
}
END_TEST

START_TEST(divergence_on_one_place_stops_all)
{
    struct replica_rig *rig = variant(0, gpus_count());
    rig->members[0].sample->columns[0] = INFINITY;
    ck_assert_int_eq(replica_rig_run(rig, &err), STATUS_DIVERGED);
    ck_assert_int_eq(rig->members[rig->ranks - 1].status, STATUS_DIVERGED);
    replica_rig_destroy(rig);
}
END_TEST

/* The loss stays finite, and so would Adam's step. */
START_TEST(a_gradient_that_a_shard_would_refuse_is_divergence)
{
    struct replica_rig *rig = variant(0, 1);
    rig->steps = 1;
    rig->members[0].sample->columns[0] = 1e25F;
    rig->members[0].sample->columns[2] = -1e25F;
    ck_assert_int_eq(replica_rig_run(rig, &err), STATUS_DIVERGED);
    ASSERT_CONTAINS(err.message, "a dense parameter is not finite");
    replica_rig_destroy(rig);
}
END_TEST

static void *abort_soon(void *replicas)
{
    usleep(50000); /* Passes without it too, but then rarely interrupts a wait. */
    replicas_abort(replicas, "interrupted");
    return NULL;
}

/* First a place is missing; then the collective itself hangs. */
START_TEST(another_thread_can_abort)
{
    struct replica_rig *rig = variant(0, 2);
    rig->options.deadline_ms = UINT32_MAX;
    rig->members[1].absent = !_i;
    setenv("SHERD_EMULATED_FAULT", "hang", 1);
    ASSERT_OK(replica_rig_compile(rig, &err));
    ASSERT_OK(replicas_create(rig->program, &rig->options, &rig->replicas, &err));
    struct thread thread = {0};
    ASSERT_OK(thread_start(&thread, "abort", abort_soon, rig->replicas, &err));
    ck_assert_int_eq(replica_rig_run(rig, &err), STATUS_CANCELLED);
    ck_assert_str_eq(err.message, "interrupted");
    thread_join(&thread);
    replica_rig_destroy(rig);
}
END_TEST

START_TEST(the_self_test_names_rank_cause_and_remedy)
{
    static const char *const faults[][2] = {{"hang", "not all of the 2 ranks"},
                                            {"shared_memory", "shared memory segment"},
                                            {"wrong_sum", "wrong numbers"}};
    struct replica_rig *rig = variant(0, 2);
    rig->options.deadline_ms = 1000;
    setenv("SHERD_EMULATED_FAULT", faults[_i][0], 1);
    ck_assert_int_ne(replica_rig_run(rig, &err), STATUS_OK);
    ASSERT_CONTAINS(err.message, "rank 0 of 2, on GPU 0, failed");
    ASSERT_CONTAINS(err.message, faults[_i][1]);
    ASSERT_CONTAINS(rig->members[0].err.message, "NCCL_DEBUG");
    ck_assert(strstr(err.message, "NCCL_P2P_DISABLE") != NULL ||
              strstr(rig->members[1].err.message, "NCCL_P2P_DISABLE") != NULL);
    replica_rig_destroy(rig);
}
END_TEST

START_TEST(an_absent_trainer_fails_the_connection)
{
    struct replica_rig *rig = variant(0, 2);
    struct communicator_id id;
    rig->job.cluster.trainers = 2;
    rig->options = (struct replicas_options){.id = &id, .resident = true, .deadline_ms = 100};
    ASSERT_OK(replica_rig_compile(rig, &err));
    ASSERT_OK(replicas_make_id(rig->program, &id, &err));
    ck_assert_int_eq(replica_rig_run(rig, &err), STATUS_UNAVAILABLE);
    ASSERT_CONTAINS(err.message, "failed to connect");
    replica_rig_destroy(rig);
}
END_TEST

START_TEST(a_communicator_that_never_lets_go_is_left_behind)
{
    struct replica_rig *rig = variant(0, 2);
    struct communicator_id id;
    rig->job.cluster.trainers = 2;
    rig->options = (struct replicas_options){.id = &id, .resident = true, .deadline_ms = 100};
    setenv("SHERD_EMULATED_FAULT", "stuck_release", 1);
    ASSERT_OK(replica_rig_compile(rig, &err));
    struct compiled_program *bystander = rig->program; /* Like that of an evaluation. */
    ASSERT_OK(replica_rig_compile(rig, &err));
    ASSERT_OK(replicas_make_id(rig->program, &id, &err));
    ck_assert_int_eq(replica_rig_run(rig, &err), STATUS_UNAVAILABLE);
    struct program_output output;
    for (int i = 0; i < 2; i++) {
        ck_assert_int_eq(program_predict(i ? bystander : rig->program, 0,
                                         &rig->members[0].sample->input, &output, &err),
                         STATUS_IO);
        ASSERT_CONTAINS(err.message, "stuck in NCCL");
    }
    long (*fail_call)(long) = (long (*)(long))emulation_symbol("emulation_fail_call");
    fail_call(1);
    program_destroy(bystander);
    ck_assert_msg(fail_call(0) == 1, "CUDA was called to free a device");
    replica_rig_destroy(rig);
}
END_TEST

/* By default the emulation runs a kernel only when the host waits for it. */
START_TEST(the_host_does_not_wait_before_the_collectives)
{
    long (*kernels_run)(void) = (long (*)(void))emulation_symbol("emulation_kernels_run");
    struct replica_rig *rig = variant(4, 1);
    const struct sample *sample = rig->members[0].sample;
    struct staged_step step;
    double seconds;
    ASSERT_OK(replica_rig_compile(rig, &err));
    ASSERT_OK(replicas_create(rig->program, &rig->options, &rig->replicas, &err));
    ASSERT_OK(replicas_join(rig->replicas, 0, &seconds, &err));
    ASSERT_OK(staged_step_init(&step, rig->program, 0, 0, &err));
    step.slices[step.count++] = &sample->batch;
    struct replica_input input = {&step, rig->row, batch_weight(&sample->batch)};
    struct program_output output;
    struct replicas_totals totals;
    long before = 0;
    for (int i = 0; i < 2; i++) {
        ASSERT_OK(gpus_stage(&step, sample->model, sample->input.rows, &err));
        before = kernels_run();
        ASSERT_OK(replicas_train(rig->replicas, 0, &input, &err));
        ck_assert(i == 0 || kernels_run() == before); /* Memory grows in the first. */
        ASSERT_OK(replicas_sum(rig->replicas, 0, 0, &output, &totals, &err));
    }
    replicas_leave(rig->replicas, 0);
    staged_step_fini(&step);
    ck_assert_int_gt(kernels_run(), before);
    ck_assert_double_gt(output.loss_sum, 0);
    ck_assert_float_eq((float)totals.weight, (float)output.weight);
    replica_rig_destroy(rig);
}
END_TEST

START_TEST(a_step_that_was_given_up_ends_before_the_next_begins)
{
    long (*kernels_run)(void) = (long (*)(void))emulation_symbol("emulation_kernels_run");
    struct replica_rig *rig = variant(0, 1);
    const struct program_input *input = &rig->members[0].sample->input;
    struct program_output output;
    ASSERT_OK(replica_rig_compile(rig, &err));
    ASSERT_OK(train_at_once(rig->program, 0, input, &output, &err)); /* Memory grows in it. */
    long before = kernels_run();
    ASSERT_OK(program_start_training(rig->program, 0, input, &err));
    ck_assert_int_eq(kernels_run(), before);
    ASSERT_OK(program_start_training(rig->program, 0, input, &err));
    long one_step = kernels_run() - before;
    ASSERT_OK(program_finish(rig->program, 0, &output, &err));
    ck_assert_int_gt(one_step, 0);
    ck_assert_int_eq(kernels_run() - before, 2 * one_step);
    replica_rig_destroy(rig);
}
END_TEST

/* Fails the N-th call of CUDA, cuBLAS or NCCL, for every N on one GPU and for a sample on two. Only
 * the few with which a rank leaves may fail unnoticed, since the model is safe by then. */
START_TEST(no_failed_call_goes_unnoticed)
{
    setenv("TMPDIR", unit_scratch_dir(), 1);
    long (*fail_call)(long) = (long (*)(long))emulation_symbol("emulation_fail_call");
    struct replica_rig *expected = variant(1, _i);
    expected->steps = 1;
    ASSERT_OK(replica_rig_run(expected, &err));
    long call = 1;
    int unnoticed = 0;
    for (bool reached = true; reached; call += _i == 1 ? 1 : 7) {
        struct replica_rig *rig = variant(1, _i);
        rig->steps = 1;
        fail_call(call);
        enum status status = replica_rig_run(rig, &err);
        reached = fail_call(0) == 0;
        ck_assert_msg(reached || status == STATUS_OK, "call %ld: %s", call, err.message);
        if (status == STATUS_OK) {
            assert_close(rig->row, expected->row, rig->row_floats, 0);
            unnoticed += reached;
        }
        replica_rig_destroy(rig);
    }
    ck_assert(call > 100 && unnoticed <= 2 * _i);
    replica_rig_destroy(expected);
}
END_TEST

void unit_register(TCase *tests)
{
    gpus_choose_library();
    int sizes = 1 + (gpus_count() >= 2) + (gpus_count() >= 4);
    tcase_add_loop_test(tests, gpus_match_the_cpu_after_50_steps, 0, sizes * VARIANTS);
    tcase_add_test(tests, a_run_on_gpus_repeats_its_bits);
    tcase_add_test(tests, an_uploaded_state_goes_on_where_it_was);
    tcase_add_test(tests, divergence_on_one_place_stops_all);
    tcase_add_test(tests, a_gradient_that_a_shard_would_refuse_is_divergence);
    if (gpus_count() >= 2) {
        tcase_add_loop_test(tests, the_strategy_decides_the_collectives_and_the_scale, 0, VARIANTS);
        tcase_add_loop_test(tests, an_all_reduce_spans_trainers, 0, 2);
        tcase_add_test(tests, a_dead_trainer_ends_the_others_wait);
        tcase_add_test(tests, an_absent_trainer_fails_the_connection);
    }
    if (gpus_are_emulated()) {
        tcase_add_test(tests, an_absent_place_ends_the_others_wait);
        tcase_add_loop_test(tests, another_thread_can_abort, 0, 2);
        tcase_add_loop_test(tests, the_self_test_names_rank_cause_and_remedy, 0, 3);
        tcase_add_test(tests, a_communicator_that_never_lets_go_is_left_behind);
        tcase_add_test(tests, the_host_does_not_wait_before_the_collectives);
        tcase_add_test(tests, a_step_that_was_given_up_ends_before_the_next_begins);
        tcase_add_loop_test(tests, no_failed_call_goes_unnoticed, 1, 3);
    }
}
