/* A whole cluster on this machine. The servers are real pservers on loopback. The trainers are
 * forks of this process, which leave their progress and their results in shared memory. */
#include "common/base/budget.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/systemd.h"
#include "common/base/text.h"
#include "trainer/cli/service.h"
#include "trainer/cli/subcommands.h"
#include "trainer/cli/watchdog.h"
#include "trainer/run/trainer.h"
#include "trainer/store/store.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    SERVER_MEMORY_BYTES_MIN = 256 << 20,
    CHILDREN_MAX = 1024,
    POLL_MS = 2,
    GRACE_MS = 1000,
    EXEC_FAILED = 127
};

#define READY_PREFIX "listening on "

struct outcome {
    bool is_set;
    enum status status;
    struct error cause;
    struct summary summary; /* What it points to is in the rank's own memory. */
};

struct launch {
    struct invocation *invocation;
    uint64_t servers, trainers;
    uint64_t server_memory_bytes;
    char program[PATH_MAX + 16];
    char root[PATH_MAX], dir[PATH_MAX], init_from[PATH_MAX];
    char addresses[CHILDREN_MAX][64];
    const char *address_list[CHILDREN_MAX];
    pid_t server_pids[CHILDREN_MAX], trainer_pids[CHILDREN_MAX]; /* 0 once reaped. */
    struct outcome *outcomes;
    struct progress_figures *progress; /* Each rank's. */
    int unseen_fd; /* A file in memory, in which rank 0 leaves its evaluation's unseen shares. */
};

/* Points the path at where an embedded run would have it, and widens the root to hold it. */
static enum status place(struct launch *launch, struct conf_path *path, char resolved[PATH_MAX],
                         struct error *err)
{
    if (path->local == NULL) {
        return STATUS_OK;
    }
    if (!path_resolve(NULL, path->local, resolved)) {
        return FAIL_ERRNO(err, STATUS_INVALID, "cannot use the path '%s'", path->local);
    }
    path->written = resolved;
    if (launch->root[0] == '\0') {
        TEXT_COPY(launch->root, resolved);
    }
    while (!path_is_inside(launch->root, resolved) || access(launch->root, F_OK) != 0) {
        char *slash = strrchr(launch->root, '/');
        slash[slash == launch->root] = '\0';
    }
    return STATUS_OK;
}

/* Each trainer gets GPUs of its own, since NCCL refuses two ranks on one. Trainers that need no
 * NCCL may share a single GPU. */
static enum status check_gpus(const struct job *job, struct error *err)
{
    size_t gpus = job->train.devices.count;
    if (job->train.device != DEVICE_CUDA || gpus % job->cluster.trainers == 0 ||
        (gpus == 1 && job->train.dense_sync != DENSE_SYNC_NCCL)) {
        return STATUS_OK;
    }
    return FAIL(err, STATUS_INVALID,
                "%s: launch deals train.devices out evenly, but it lists %zu for %" PRIu64
                " trainers; list more GPUs, or change --trainers",
                job_origin(job, "train.devices"), gpus, job->cluster.trainers);
}

static struct job job_of_rank(const struct job *job, size_t rank)
{
    struct job own = *job;
    size_t gpus = job->train.devices.count / job->cluster.trainers;
    if (job->train.device == DEVICE_CUDA && gpus > 0) {
        own.train.devices = (struct conf_integers){job->train.devices.items + rank * gpus, gpus};
    }
    return own;
}

/* Each server would otherwise count on most of the machine. */
static void share_memory(struct launch *launch, struct job *job)
{
    if (launch->servers == 0) {
        return;
    }
    launch->server_memory_bytes =
        job->table.memory != 0
            ? MAX_OF(job->table.memory / launch->servers, BUDGET_BYTES_MIN)
            : MAX_OF(budget_default_bytes() / launch->servers, SERVER_MEMORY_BYTES_MIN);
    job->table.memory = 0;
}

/* Zeroed memory that forks share, or NULL. */
static void *map_shared(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

static enum status prepare(struct launch *launch, struct error *err)
{
    const struct invocation *invocation = launch->invocation;
    struct job *job = &launch->invocation->job;
    launch->servers = MAX_OF(job->cluster.pservers.count, 1);
    launch->trainers = MIN_OF(job->cluster.trainers, CHILDREN_MAX);
    TRY(flag_integer("--pservers", invocation->pservers, 0, CHILDREN_MAX, &launch->servers, err));
    TRY(flag_integer("--trainers", invocation->trainers, 1, CHILDREN_MAX, &launch->trainers, err));
    if (launch->servers > CHILDREN_MAX || (launch->servers == 0 && launch->trainers > 1)) {
        return FAIL(err, STATUS_INVALID, "several trainers need from 1 to %d servers",
                    CHILDREN_MAX);
    }
    job->cluster.trainers = launch->trainers;
    TRY(check_gpus(job, err));
    if (launch->servers > 0) {
        TRY(store_check_secret(job, err));
    }
    keep_nccl_on_loopback(job);
    keep_nccl_off_stdout(job);
    share_memory(launch, job);
    job->cluster.pservers = (struct conf_strings){launch->address_list, launch->servers};
    TRY(store_check_replicas(job, err));
    TRY(place(launch, &job->checkpoint.dir, launch->dir, err));
    TRY(place(launch, &job->checkpoint.init_from, launch->init_from, err));

    if (realpath("/proc/self/exe", launch->program) == NULL) {
        return FAIL_ERRNO(err, STATUS_IO, "cannot find this program's folder");
    }
    memcpy(strrchr(launch->program, '/'), "/pserver", sizeof "/pserver");
    launch->outcomes = map_shared(launch->trainers * sizeof *launch->outcomes);
    launch->progress = map_shared(launch->trainers * sizeof *launch->progress);
    log_share_status_line();
    launch->unseen_fd = memfd_create("unseen", MFD_CLOEXEC);
    if (launch->unseen_fd < 0) {
        return FAIL_ERRNO(err, STATUS_IO, "cannot make a file in memory");
    }
    return launch->outcomes == NULL || launch->progress == NULL ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

/* The child dies with this process, however that dies. */
static pid_t fork_child(void)
{
    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)) {
        _exit(EXIT_FAILURE);
    }
    return pid;
}

static _Noreturn void become_server(const struct launch *launch, int stdout_fd)
{
    char threads[24];
    snprintf(threads, sizeof threads, "%zu",
             MAX_OF(MIN_OF(cpu_count() / launch->servers, launch->trainers), 1));
    char memory[24];
    snprintf(memory, sizeof memory, "%" PRIu64, launch->server_memory_bytes);
    /* Out of the terminal's group: after a Ctrl-C the trainers still need it for their save. */
    setpgid(0, 0);
    dup2(stdout_fd, STDOUT_FILENO);
    const char *secret_file = launch->invocation->job.cluster.secret_file.local;
    execl(launch->program, "pserver", "--listen", "127.0.0.1:0", "--threads", threads, "--memory",
          memory, "--root", launch->root[0] != '\0' ? launch->root : ".",
          secret_file != NULL ? "--secret-file" : NULL, secret_file, (char *)NULL);
    _exit(EXEC_FAILED);
}

static enum status start_server(struct launch *launch, size_t index, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        return FAIL_ERRNO(err, STATUS_IO, "cannot start a server");
    }
    pid_t pid = fork_child();
    if (pid == 0) {
        become_server(launch, ends[1]);
    }
    close(ends[1]);
    char line[sizeof launch->addresses[0]] = "";
    bool is_ready = pid > 0 && read(ends[0], line, sizeof line - 1) > 0 &&
                    strncmp(line, READY_PREFIX, strlen(READY_PREFIX)) == 0;
    close(ends[0]);
    launch->server_pids[index] = MAX_OF(pid, 0);
    if (!is_ready && pid > 0 && access(launch->program, X_OK) == 0) {
        return FAIL(err, STATUS_IO, "%s did not start; its own message says why", launch->program);
    }
    if (!is_ready) {
        return FAIL(err, STATUS_IO, "cannot start %s, which must lie beside trainer",
                    launch->program);
    }
    line[strcspn(line, "\n")] = '\0';
    TEXT_COPY(launch->addresses[index], line + strlen(READY_PREFIX));
    launch->address_list[index] = launch->addresses[index];
    return STATUS_OK;
}

static _Noreturn void become_trainer(const struct launch *launch, size_t rank)
{
    const struct invocation *invocation = launch->invocation;
    char name[32];
    snprintf(name, sizeof name, "trainer[%zu]", rank);
    log_open(name);
    struct trainer_options options = {.rank = rank,
                                      .cores = MAX_OF(cpu_count() / launch->trainers, 1),
                                      .fresh = invocation->fresh,
                                      .resume = invocation->resume,
                                      .json = invocation->json,
                                      .is_quiet = rank > 0,
                                      .stop = invocation->stop,
                                      .progress = &launch->progress[rank]};
    struct outcome *outcome = &launch->outcomes[rank];
    struct job job = job_of_rank(&invocation->job, rank);
    outcome->status = trainer_train(&job, &options, &outcome->summary, &outcome->cause);
    const struct buffer *shares = &outcome->summary.evaluation.skew.shares;
    if (shares->size > 0 && write(launch->unseen_fd, shares->data, shares->size) < 0) {
        log_warning("cannot pass on the shares of unseen values");
    }
    outcome->is_set = true;
    _exit(status_exit_code(outcome->status));
}

static enum status start_all(struct launch *launch, struct error *err)
{
    for (size_t i = 0; i < launch->servers; i++) {
        TRY(start_server(launch, i, err));
    }
    for (size_t rank = 0; rank < launch->trainers; rank++) {
        pid_t pid = fork_child();
        if (pid < 0) {
            return FAIL_ERRNO(err, STATUS_IO, "cannot start trainer %zu", rank);
        }
        if (pid == 0) {
            become_trainer(launch, rank);
        }
        launch->trainer_pids[rank] = pid;
    }
    return STATUS_OK;
}

static void signal_all(const pid_t *pids, size_t count, int number)
{
    for (size_t i = 0; i < count; i++) {
        if (pids[i] != 0) {
            kill(pids[i], number);
        }
    }
}

static void end_all(pid_t *pids, size_t count, int number)
{
    signal_all(pids, count, SIGCONT);
    signal_all(pids, count, number);
    for (size_t i = 0; i < count; i++) {
        while (pids[i] != 0 && waitpid(pids[i], NULL, 0) < 0 && errno == EINTR) {
        }
        pids[i] = 0;
    }
}

/* Returns whether the child has just ended. */
static bool reap(pid_t *pid)
{
    bool has_ended = *pid != 0 && waitpid(*pid, NULL, WNOHANG) != 0;
    *pid = has_ended ? 0 : *pid;
    return has_ended;
}

static enum status outcome_of(const struct launch *launch, size_t rank, struct error *err)
{
    const struct outcome *outcome = &launch->outcomes[rank];
    *err = outcome->cause;
    return outcome->is_set ? outcome->status
                           : FAIL(err, STATUS_UNAVAILABLE, "trainer rank %zu was killed", rank);
}

/* Nobody restarts a child here, so the first failure that replicas do not cover ends the job, with
 * a save where it can. */
static enum status watch(struct launch *launch, struct error *err)
{
    struct progress_view view;
    progress_view_init(&view, launch->invocation->job.cluster.rpc_deadline_ms);
    uint64_t show_ms = 0;
    enum status result = STATUS_OK;
    uint64_t stop_ms = UINT64_MAX;
    uint64_t replicas = launch->invocation->job.cluster.replicas;
    for (size_t running = launch->trainers; running > 0; clock_sleep_ms(POLL_MS)) {
        for (size_t i = 0; i < launch->servers; i++) {
            if (reap(&launch->server_pids[i]) && --replicas == 0) {
                return FAIL(err, STATUS_UNAVAILABLE, "server %s has died", launch->addresses[i]);
            }
        }
        for (size_t rank = 0; rank < launch->trainers; rank++) {
            if (reap(&launch->trainer_pids[rank])) {
                running--;
                result = result == STATUS_OK ? outcome_of(launch, rank, err) : result;
            }
        }
        if (clock_ms() >= show_ms) {
            progress_view_show(&view, launch->progress, launch->trainers);
            show_ms = clock_ms() + view.interval_ms;
        }
        if (status_exit_code(result) >= 2) {
            return result;
        }
        if (stop_ms == UINT64_MAX && (*launch->invocation->stop || result != STATUS_OK)) {
            stop_ms = clock_ms();
            signal_all(launch->trainer_pids, launch->trainers, SIGTERM);
        }
        /* Only rank 0 has anything to finish; another may be frozen. */
        if (result != STATUS_OK && launch->trainer_pids[0] == 0 &&
            clock_ms() - stop_ms > GRACE_MS) {
            return result;
        }
    }
    return result;
}

static enum status run(struct launch *launch, struct error *err)
{
    TRY(prepare(launch, err));
    TRY(start_all(launch, err));
    systemd_say_status("running its servers and trainers");
    systemd_say_ready();
    struct watchdog watchdog; /* It is a thread, so it starts after the last fork. */
    TRY(watchdog_start(&watchdog, err));
    enum status status = watch(launch, err);
    log_status_line("");
    watchdog_stop(&watchdog);
    return status;
}

static void report(const struct launch *launch)
{
    struct summary total = launch->outcomes[0].summary;
    double loss_sum = 0;
    total.rows = 0;
    for (size_t rank = 0; rank < launch->trainers; rank++) {
        const struct summary *summary = &launch->outcomes[rank].summary;
        total.rows += summary->rows;
        total.seconds = fmax(total.seconds, summary->seconds);
        loss_sum += summary->rows > 0 ? summary->loss * (double)summary->rows : 0;
    }
    total.loss = total.rows > 0 ? loss_sum / (double)total.rows : NAN;
    size_t size = total.evaluation.skew.shares.size;
    total.evaluation.skew = (struct skew_report){0};
    struct buffer *shares = &total.evaluation.skew.shares;
    if (size > 0 && buffer_reserve(shares, size)) {
        ssize_t got = pread(launch->unseen_fd, shares->data, size, 0);
        shares->size = (size_t)MAX_OF(got, 0);
    }
    report_training(launch->invocation->json, &total);
    evaluation_fini(&total.evaluation);
}

enum status command_launch(struct invocation *invocation, struct error *err)
{
    struct launch *launch = calloc(1, sizeof *launch);
    if (launch == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    launch->invocation = invocation;
    launch->unseen_fd = -1;
    service_stop_threads();
    enum status status = run(launch, err);
    end_all(launch->trainer_pids, CHILDREN_MAX, SIGKILL);
    end_all(launch->server_pids, CHILDREN_MAX, SIGTERM);
    if (status == STATUS_OK) {
        report(launch);
    }
    if (launch->outcomes != NULL) {
        munmap(launch->outcomes, launch->trainers * sizeof *launch->outcomes);
    }
    if (launch->progress != NULL) {
        munmap(launch->progress, launch->trainers * sizeof *launch->progress);
    }
    if (launch->unseen_fd >= 0) {
        close(launch->unseen_fd);
    }
    free(launch);
    return status;
}
