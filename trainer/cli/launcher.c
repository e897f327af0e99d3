#include "trainer/cli/launcher.h"

#include "trainer/cli/command.h"
#include "trainer/job/workers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct launcher {
    const char *rank;
    const char *size;       /* NULL if it has no such variable. */
    bool (*is_alone)(void); /* Whether the variables mislead. May be NULL. */
};

static const char *variable(const char *name)
{
    const char *value = name == NULL ? NULL : getenv(name);
    return value != NULL && *value != '\0' ? value : NULL;
}

/* The shell of `srun --pty` is task 0 of a step, though it is alone, and whatever it starts with
 * sbatch or srun inherits its variables. So task 0 is told by its input: the shell has a terminal,
 * a batch script has /dev/null, and the task of a plain srun has a pipe. */
static bool is_in_slurm_shell(void)
{
    const char *rank = variable("SLURM_PROCID");
    if (variable("SLURM_PTY_PORT") == NULL || rank == NULL || strcmp(rank, "0") != 0) {
        return false;
    }
    const char *task = variable("SLURM_TASK_PID");
    if (task != NULL && strtol(task, NULL, 10) == getpid()) {
        return false;
    }
    char path[64];
    snprintf(path, sizeof path, "/proc/%s/fd/0", task != NULL ? task : "self");
    struct stat input;
    /* A container may hide the task. */
    bool is_known = stat(path, &input) == 0 || fstat(STDIN_FILENO, &input) == 0;
    return is_known && S_ISCHR(input.st_mode);
}

/* Innermost first: mpirun may run in a Slurm allocation, and any of them in a pod. A batch script
 * has SLURM_PROCID and SLURM_NTASKS too, but only the tasks of an srun have the step's count. */
static const struct launcher launchers[] = {
    {"PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM", NULL},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", NULL},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", is_in_slurm_shell},
    {"JOB_COMPLETION_INDEX", NULL, NULL},
};

static const struct launcher *find_launcher(void)
{
    for (size_t i = 0; i < COUNT_OF(launchers); i++) {
        const struct launcher *launcher = &launchers[i];
        if (variable(launcher->rank) != NULL &&
            (launcher->is_alone == NULL || !launcher->is_alone()) &&
            (launcher->size == NULL || variable(launcher->size) != NULL)) {
            return launcher;
        }
    }
    return NULL;
}

static enum status read_variables(struct job *job, struct found_rank *found, struct error *err)
{
    const struct launcher *launcher = find_launcher();
    if (launcher == NULL || job->cluster.pservers.count == 0) {
        return STATUS_OK;
    }
    if (launcher->size != NULL && conf_origin(job->conf, "cluster.trainers") == NULL) {
        TRY(flag_integer(launcher->size, variable(launcher->size), 1, JOB_TRAINERS_MAX,
                         &job->cluster.trainers, err));
        found->size_variable = job->cluster.trainers > 1 ? launcher->size : NULL;
    }
    if (job->cluster.trainers == 1) {
        return STATUS_OK;
    }
    found->rank_variable = launcher->rank;
    uint64_t ranks = workers_fixed_by(job) == NULL ? JOB_TRAINERS_MAX : job->cluster.trainers;
    return flag_integer(launcher->rank, variable(launcher->rank), 0, ranks - 1, &found->rank, err);
}

enum status launcher_find_rank(struct job *job, const char *rank_flag, struct found_rank *found,
                               struct error *err)
{
    *found = (struct found_rank){0};
    if (rank_flag != NULL) {
        found->rank_variable = "--rank";
        return flag_integer("--rank", rank_flag, 0, JOB_TRAINERS_MAX, &found->rank, err);
    }
    TRY(read_variables(job, found, err));
    if (job->cluster.trainers > 1 && job->cluster.pservers.count > 0 &&
        found->rank_variable == NULL) {
        return FAIL(err, STATUS_INVALID, "the job has %zu trainers; give this one a --rank",
                    (size_t)job->cluster.trainers);
    }
    return STATUS_OK;
}
