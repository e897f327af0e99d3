/* Plants the mistakes that the emulation exists to catch. */
#include "test/emulation/planted.h"
#include "test/unit/unit.h"

#include <cublas_v2.h>
#include <math.h>
#include <nccl.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

enum {
    FLOATS = 4,
    BYTES = FLOATS * sizeof(float)
};

/* For each of two GPUs. `pinned` starts as 1, 2, 3, 4. */
static cudaStream_t streams[2], spare_streams[2];
static float *memory[2], *pinned[2];

#define OK(call) ck_assert_msg((call) == 0, "%s: %s", #call, cudaGetErrorString(cudaErrorUnknown))
#define CAUGHT(call, why)                                                                          \
    do {                                                                                           \
        ck_assert((call) != 0);                                                                    \
        ASSERT_CONTAINS(cudaGetErrorString(cudaErrorUnknown), why);                                \
    } while (0)

static void set_up(void)
{
    setenv("TMPDIR", unit_scratch_dir(), 1);
    for (int gpu = 1; gpu >= 0; gpu--) {
        OK(cudaSetDevice(gpu));
        OK(cudaStreamCreateWithFlags(&streams[gpu], cudaStreamNonBlocking));
        OK(cudaStreamCreateWithFlags(&spare_streams[gpu], cudaStreamNonBlocking));
        OK(cudaMalloc((void **)&memory[gpu], BYTES));
        OK(cudaMallocHost((void **)&pinned[gpu], BYTES));
        memcpy(pinned[gpu], (float[]){1, 2, 3, 4}, BYTES);
    }
}

static void upload(int gpu, cudaStream_t stream)
{
    OK(cudaMemcpyAsync(memory[gpu], pinned[gpu], BYTES, cudaMemcpyHostToDevice, stream));
}

static const float *download(int gpu)
{
    OK(cudaMemcpyAsync(pinned[gpu], memory[gpu], BYTES, cudaMemcpyDeviceToHost, streams[gpu]));
    OK(cudaStreamSynchronize(streams[gpu]));
    return pinned[gpu];
}

START_TEST(a_missing_host_wait_reads_old_data)
{
    OK(cudaMemsetAsync(memory[0], 0, BYTES, streams[0]));
    OK(cudaMemcpyAsync(pinned[0], memory[0], BYTES, cudaMemcpyDeviceToHost, streams[0]));
    ck_assert_float_eq(pinned[0][0], 1);
    OK(cudaStreamSynchronize(streams[0]));
    ck_assert_float_eq(pinned[0][0], 0);
}
END_TEST

START_TEST(a_missing_event_wait_reads_nan)
{
    static cudaEvent_t event;
    OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    upload(0, spare_streams[0]);
    OK(cudaEventRecord(event, spare_streams[0]));
    if (_i == 1) {
        OK(cudaStreamWaitEvent(streams[0], event, 0));
    }
    float value = download(0)[0];
    ck_assert(_i == 1 ? value == 1 : isnan(value));
}
END_TEST

START_TEST(a_race_between_threads_shows_in_reverse)
{
    setenv("SHERD_EMULATED_FAULT", _i ? "reverse_threads" : "", 1);
    upload(0, streams[0]);
    OK(planted_shift(streams[0], memory[0], FLOATS - 1));
    ck_assert_float_eq(download(0)[0], _i ? 4 : 2);
}
END_TEST

/* [rows][1] += [rows][4] * [4][1] */
static int multiply(const float *a, int rows, int leading, cudaDataType type)
{
    static cublasHandle_t handle;
    const float one = 1;
    if (handle == NULL) {
        OK(cublasCreate(&handle));
    }
    OK(cublasSetStream(handle, streams[0]));
    return cublasGemmEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, rows, 1, FLOATS, &one, a, type, leading,
                        memory[0], type, FLOATS, &one, memory[0], CUDA_R_32F, rows,
                        CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

START_TEST(a_product_must_be_aligned_and_of_a_type_that_the_gpu_has)
{
    static float *large;
    OK(cudaMalloc((void **)&large, 64 * sizeof(float)));
    OK(multiply(large, 4, 4, CUDA_R_32F));
    if (_i == 3) {
        setenv("SHERD_EMULATED_CAPABILITY", "75", 1);
        CAUGHT(multiply(large, 4, 8, CUDA_R_16BF), "no product of these types");
    } else {
        CAUGHT(multiply(large + (_i == 0 ? 2 : 0), _i == 1 ? 2 : 4, _i == 2 ? 6 : 4, CUDA_R_32F),
               "not aligned");
    }
}
END_TEST

static void use_schedule(const char *name)
{
    static cudaStream_t unused;
    setenv("SHERD_EMULATED_SCHEDULE", name, 1);
    OK(cudaStreamCreateWithFlags(&unused, cudaStreamNonBlocking));
}

START_TEST(filling_a_buffer_after_its_copy_was_queued_shows_when_eager)
{
    use_schedule(_i ? "eager" : "lazy");
    upload(0, streams[0]);
    pinned[0][0] = 9;
    ck_assert_float_eq(download(0)[0], _i ? 1 : 9);
}
END_TEST

/* One stream reads a buffer, and another fills it for the next step without waiting for that. */
static bool is_overwritten(const char *schedule)
{
    use_schedule(schedule);
    pinned[0][0] = 1;
    upload(0, streams[0]);
    OK(cudaStreamSynchronize(streams[0]));
    OK(cudaMemcpyAsync(pinned[0], memory[0], BYTES, cudaMemcpyDeviceToHost, streams[0]));
    OK(cudaMemsetAsync(memory[0], 0, BYTES, spare_streams[0]));
    OK(cudaStreamSynchronize(streams[0]));
    OK(cudaDeviceSynchronize());
    return pinned[0][0] == 0;
}

START_TEST(a_stream_that_overtakes_a_reader_shows_only_at_random)
{
    ck_assert(!is_overwritten("lazy") && !is_overwritten("eager"));
    int caught = 0;
    for (int i = 0; i < 40; i++) {
        char seed[16];
        snprintf(seed, sizeof seed, "%d", i);
        caught += is_overwritten(seed);
    }
    ck_assert(caught > 0 && caught < 40);
}
END_TEST

START_TEST(a_wrong_argument_is_caught)
{
    float pageable[FLOATS] = {0};
    switch (_i) {
    case 0:
        CAUGHT(planted_shift(streams[0], pinned[0], 1), "is not device memory");
        break;
    case 1:
        CAUGHT(multiply(pageable, 4, 4, CUDA_R_32F), "is not device memory");
        break;
    case 2:
        CAUGHT(planted_shift(streams[0], memory[1], 1), "memory of GPU 1 is used on GPU 0");
        break;
    case 3:
        CAUGHT(planted_shift(streams[1], memory[0], 1), "a stream of GPU 1 is used on GPU 0");
        break;
    case 4:
        CAUGHT(cudaMemcpyAsync(pageable, memory[0], BYTES, cudaMemcpyDeviceToHost, streams[0]),
               "is not pinned memory");
        break;
    case 5:
        CAUGHT(multiply(memory[0], 4, 1, CUDA_R_32F), "leading dimension 1");
        break;
    case 6:
        CAUGHT(multiply(memory[0], 4, 4, CUDA_R_32F), "run past their allocation");
        break;
    case 7:
        CAUGHT(planted_shift(streams[0], memory[0], 1025), "1025 threads");
        break;
    default:
        OK(cudaFree(memory[0]));
        CAUGHT(planted_shift(streams[0], memory[0], 1), "is not device memory");
    }
}
END_TEST

/* Not instrumented, or a sanitizer would fault on its own shadow of the address. */
__attribute__((no_sanitize("address", "thread", "undefined"))) static float
peek(const volatile float *address)
{
    return *address;
}

START_TEST(the_host_cannot_read_device_memory)
{
    ck_assert_int_eq(setrlimit(RLIMIT_CORE, &(struct rlimit){0}), 0);
    signal(SIGSEGV, SIG_DFL);
    ck_abort_msg("read %g", peek(memory[0]));
}
END_TEST

static ncclComm_t comms[2];

static ncclResult_t state_of(int rank)
{
    ncclResult_t state;
    OK(ncclCommGetAsyncError(comms[rank], &state));
    return state;
}

static void start_ranks(int second_gpu)
{
    ncclUniqueId id;
    OK(ncclGetUniqueId(&id));
    ncclConfig_t config = {.blocking = 0};
    ck_assert_int_eq(ncclCommInitRankConfig(&comms[0], 2, id, 0, &config), ncclInProgress);
    ck_assert_int_eq(state_of(0), ncclInProgress);
    OK(cudaSetDevice(second_gpu));
    ck_assert_int_eq(ncclCommInitRankConfig(&comms[1], 2, id, 1, &config), ncclInProgress);
}

static ncclResult_t all_reduce(int rank, size_t count)
{
    OK(cudaSetDevice(rank));
    upload(rank, streams[rank]);
    OK(ncclGroupStart());
    ncclResult_t result = ncclAllReduce(memory[rank], memory[rank], count, ncclFloat, ncclSum,
                                        comms[rank], streams[rank]);
    ncclResult_t ended = ncclGroupEnd();
    return result != ncclSuccess ? result : ended;
}

static ncclResult_t broadcast(int rank)
{
    return ncclBroadcast(memory[rank], memory[rank], FLOATS, ncclFloat, 0, comms[rank],
                         streams[rank]);
}

/* Leaves rank 0 waiting in an all-reduce, and GPU 0 current. */
static void connect_and_start(void)
{
    start_ranks(1);
    OK(state_of(0));
    OK(state_of(1));
    ck_assert_int_eq(all_reduce(0, FLOATS), ncclInProgress);
    OK(state_of(0));
    ck_assert_int_eq(cudaStreamQuery(streams[0]), cudaErrorNotReady);
}

START_TEST(collectives_must_match)
{
    connect_and_start();
    OK(cudaSetDevice(1));
    if (_i < 2) {
        ck_assert_int_eq(all_reduce(1, FLOATS - _i), ncclInProgress);
    } else {
        OK(ncclGroupStart());
        OK(broadcast(1));
        ck_assert_int_eq(ncclGroupEnd(), ncclInProgress);
    }
    OK(state_of(1));
    if (_i == 0) {
        ck_assert_float_eq(download(1)[3], 8);
    } else {
        ck_assert_int_eq(cudaStreamQuery(streams[1]), cudaErrorNotReady);
        ck_assert_int_eq(state_of(1), ncclInvalidUsage);
        ASSERT_CONTAINS(ncclGetLastError(comms[1]), "do not match");
    }
}
END_TEST

START_TEST(blocking_on_an_absent_rank_is_caught_unless_aborted)
{
    connect_and_start();
    if (_i == 0) {
        CAUGHT(cudaStreamSynchronize(streams[0]), "blocks behind a collective");
    } else {
        OK(ncclCommAbort(comms[0]));
        OK(cudaStreamSynchronize(streams[0]));
    }
}
END_TEST

START_TEST(a_call_before_the_communicator_is_ready_fails)
{
    start_ranks(1);
    ck_assert_int_eq(all_reduce(1, FLOATS), ncclInvalidUsage);
}
END_TEST

START_TEST(a_collective_needs_a_group)
{
    connect_and_start();
    ck_assert_int_eq(broadcast(0), ncclInvalidUsage);
    ASSERT_CONTAINS(ncclGetLastError(comms[0]), "outside a group");
}
END_TEST

static void *start_on_a_thread(void *unused)
{
    start_ranks(1);
    return unused;
}

static void *abort_on_a_thread(void *unused)
{
    OK(ncclCommAbort(comms[0]));
    return unused;
}

static void run_on_a_thread(void *(*run)(void *))
{
    pthread_t thread;
    OK(pthread_create(&thread, NULL, run, NULL));
    OK(pthread_join(thread, NULL));
}

START_TEST(a_communicator_needs_the_thread_that_made_it)
{
    run_on_a_thread(start_on_a_thread);
    CAUGHT(ncclCommGetAsyncError(comms[0], &(ncclResult_t){0}), "another thread");
}
END_TEST

START_TEST(another_thread_may_abort_only_since_2_19_1)
{
    setenv("SHERD_EMULATED_NCCL", _i ? "21901" : "21900", 1);
    start_ranks(1);
    run_on_a_thread(abort_on_a_thread);
    ck_assert_int_eq(cudaSetDevice(0) == cudaSuccess, _i);
}
END_TEST

START_TEST(two_ranks_cannot_share_a_gpu)
{
    start_ranks(0);
    ck_assert_int_eq(state_of(0), ncclInvalidUsage);
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_test(tests, a_missing_host_wait_reads_old_data);
    tcase_add_loop_test(tests, a_missing_event_wait_reads_nan, 0, 2);
    tcase_add_loop_test(tests, a_race_between_threads_shows_in_reverse, 0, 2);
    tcase_add_loop_test(tests, a_wrong_argument_is_caught, 0, 9);
    tcase_add_test_raise_signal(tests, the_host_cannot_read_device_memory, SIGSEGV);
    tcase_add_loop_test(tests, collectives_must_match, 0, 3);
    tcase_add_loop_test(tests, blocking_on_an_absent_rank_is_caught_unless_aborted, 0, 2);
    tcase_add_test(tests, a_call_before_the_communicator_is_ready_fails);
    tcase_add_loop_test(tests, a_product_must_be_aligned_and_of_a_type_that_the_gpu_has, 0, 4);
    tcase_add_loop_test(tests, filling_a_buffer_after_its_copy_was_queued_shows_when_eager, 0, 2);
    tcase_add_test(tests, a_stream_that_overtakes_a_reader_shows_only_at_random);
    tcase_add_test(tests, a_collective_needs_a_group);
    tcase_add_test(tests, a_communicator_needs_the_thread_that_made_it);
    tcase_add_loop_test(tests, another_thread_may_abort_only_since_2_19_1, 0, 2);
    tcase_add_test(tests, two_ranks_cannot_share_a_gpu);
}
