#include "trainer/data/input/pipe_command.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* A command in the job file names scripts beside that file, as its paths do. */
static void find_folder(const struct job *job, char folder[PATH_MAX])
{
    const char *slash = strrchr(job->path, '/');
    if (slash == NULL || strcmp(job_origin(job, "data.pipe_command"), "--set") == 0) {
        snprintf(folder, PATH_MAX, ".");
    } else {
        snprintf(folder, PATH_MAX, "%.*s/", (int)(slash - job->path), job->path);
    }
}

/* Returns 0 or an errno. Our threads block all signals, which the command must not inherit. */
static int spawn(char *const arguments[], const char *folder, int input_fd, int output_fd,
                 pid_t *pid)
{
    sigset_t none;
    sigset_t all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSID);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int result = input_fd < 0
                     ? posix_spawn_file_actions_addopen(&actions, 0, "/dev/null", O_RDONLY, 0)
                     : posix_spawn_file_actions_adddup2(&actions, input_fd, 0);
    result = result != 0 ? result : posix_spawn_file_actions_adddup2(&actions, output_fd, 1);
    result = result != 0 ? result : posix_spawn_file_actions_addchdir_np(&actions, folder);
    if (result == 0) {
        result = posix_spawn(pid, "/bin/sh", &actions, &attributes, arguments, environ);
    }
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return result;
}

enum status command_start(const struct job *job, const char *path, int input_fd, pid_t *pid,
                          int *output_fd, struct error *err)
{
    /* Plain sh reports only a pipeline's last command, so `fetch | convert` would hide a failed
     * fetch. bash can report any. */
    static const char launcher[] =
        "unset NOTIFY_SOCKET; "
        "export SHERD_FILE=\"$1\"; command -v bash >/dev/null && exec bash -o pipefail -c \"$2\"; "
        "exec sh -c \"$2\"";
    char folder[PATH_MAX];
    char absolute[PATH_MAX];
    find_folder(job, folder);
    const char *file = input_fd >= 0 && realpath(path, absolute) != NULL ? absolute : path;
    const char *arguments[] = {"sh", "-c", launcher, "sh", file, job->data.pipe_command, NULL};
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        return FAIL_ERRNO(err, STATUS_IO, "cannot start data.pipe_command");
    }
    int result = spawn((char *const *)arguments, folder, input_fd, ends[1], pid);
    close(ends[1]);
    *output_fd = ends[0];
    errno = result;
    return result == 0 ? STATUS_OK : FAIL_ERRNO(err, STATUS_IO, "cannot start data.pipe_command");
}

enum status command_result(pid_t pid, const char *path, struct error *err)
{
    /* Left unreaped, so that no other process can have its number when command_stop kills. */
    siginfo_t info = {0};
    if (waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0) {
        return FAIL_ERRNO(err, STATUS_IO, "cannot wait for data.pipe_command");
    }
    if (info.si_pid == 0) {
        return STATUS_AGAIN;
    }
    if (info.si_code == CLD_EXITED && info.si_status == 0) {
        return STATUS_OK;
    }
    return FAIL(err, STATUS_IO, "%s: data.pipe_command %s %d", path,
                info.si_code == CLD_EXITED ? "failed with exit status" : "was killed by signal",
                info.si_status);
}

void command_stop(pid_t pid)
{
    kill(-pid, SIGKILL);
    while (waitpid(pid, NULL, 0) < 0 && errno == EINTR) {
    }
}
