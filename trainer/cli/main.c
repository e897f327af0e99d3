#include "common/base/budget.h"
#include "common/base/log.h"
#include "common/base/systemd.h"
#include "common/checkpoint/layout.h"
#include "common/conf/spelling.h"
#include "trainer/cli/complete_job.h"
#include "trainer/cli/help_text.h"
#include "trainer/cli/service.h"
#include "trainer/cli/subcommands.h"
#include "trainer/data/input/stall.h"
#include "trainer/report/results.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct command {
    const char *name; /* As in help_text.c. */
    enum status (*run)(struct invocation *invocation, struct error *err);
};

static const struct command commands[] = {
    {"train", command_train},     {"launch", command_launch},
    {"check", command_check},     {"eval", command_eval},
    {"predict", command_predict}, {"embed", command_embed},
    {"serve", command_serve},     {"export", command_export},
    {"inspect", command_inspect}, {"checkpoints", command_checkpoints},
    {"resize", command_resize},
};

static _Atomic bool stop;

/* Supervisors repeat SIGTERM freely; a person who presses Ctrl-C twice means it. */
static void on_signal(int number)
{
    static _Atomic int interrupts;
    if (number == SIGINT && interrupts++ > 0) {
        _exit(1);
    }
    stop = true;
}

static void handle_signals(void)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGXCPU, &action, NULL);
    /* Under nohup it is ignored, and stays so. */
    if (signal(SIGHUP, SIG_IGN) != SIG_IGN) {
        sigaction(SIGHUP, &action, NULL);
    }
    /* A closed pipe and a file over its size limit are errors to report, not reasons to die. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

static bool is_reader(const struct command *command)
{
    return command->run == command_eval || command->run == command_predict ||
           command->run == command_embed || command->run == command_export ||
           command->run == command_serve;
}

static enum status pick_command(struct arguments *arguments, const struct command **command,
                                struct error *err)
{
    if (arguments->left == 0 || arguments->next[0][0] == '-') {
        return STATUS_OK;
    }
    const char *name = *arguments->next++;
    arguments->left--;
    const char *names[COUNT_OF(commands)];
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        names[i] = commands[i].name;
        if (strcmp(names[i], name) == 0) {
            *command = &commands[i];
            return STATUS_OK;
        }
    }
    return FAIL(err, STATUS_INVALID, "there is no command '%s'; %s", name,
                spelling_advise(name, names, COUNT_OF(names)).text);
}

static enum status take_flag(const struct argument *argument, struct invocation *invocation,
                             struct error *err)
{
    const struct flag *flag = argument->flag;
    void *target = (char *)invocation + flag->offset;
    if (flag->repeats) {
        struct conf_strings *list = target;
        list->items[list->count++] = argument->value;
    } else if (flag->value == NULL) {
        *(bool *)target = true;
    } else if (*(const char **)target == NULL) {
        *(const char **)target = argument->value;
    } else {
        return FAIL(err, STATUS_INVALID, "%s is given twice", flag->name);
    }
    return STATUS_OK;
}

/* `--checkpoint previous` picks as usual, but in the directory of that name. */
static enum status enter_previous(struct invocation *invocation, struct error *err)
{
    struct conf_path *dir = &invocation->job.checkpoint.dir;
    bool prunes = invocation->operand != NULL && strcmp(invocation->operand, "prune") == 0;
    if (invocation->checkpoint == NULL || strcmp(invocation->checkpoint, PREVIOUS_NAME) != 0 ||
        dir->local == NULL || prunes) {
        return STATUS_OK;
    }
    invocation->checkpoint = NULL;
    const char **forms[] = {&dir->local, &dir->written};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/" PREVIOUS_NAME, *forms[i]);
        *forms[i] = conf_copy(invocation->job.conf, path, strlen(path));
    }
    return dir->local == NULL || dir->written == NULL ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

/* A directory of checkpoints stands for a job that sets nothing else. */
static enum status take_directory(const struct command *command, struct invocation *invocation,
                                  struct error *err)
{
    if (invocation->conf != NULL || invocation->overrides.count > 0) {
        return FAIL(err, STATUS_INVALID,
                    "unexpected '%s' beside --conf or --set; see trainer %s --help",
                    invocation->operand, command->name);
    }
    TRY(job_load(&invocation->job, "/dev/null", (const char *[]){"data.train=-"}, 1, err));
    invocation->job.checkpoint.dir = (struct conf_path){invocation->operand, invocation->operand};
    return enter_previous(invocation, err);
}

static enum status parse(struct arguments *arguments, const struct command *command,
                         struct invocation *invocation, struct error *err)
{
    const struct flag *flags = usage_find(trainer_usages, command->name)->flags;
    bool takes_job = command->run != command_inspect;
    bool takes_dir = command->run == command_export || command->run == command_serve;
    bool takes_operand = !takes_job || takes_dir || command->run == command_checkpoints;
    struct argument argument;
    enum status status;
    while ((status = arguments_next(arguments, flags, &argument, err)) == STATUS_OK) {
        if (argument.flag != NULL) {
            TRY(take_flag(&argument, invocation, err));
        } else if (takes_operand && invocation->operand == NULL) {
            invocation->operand = argument.value;
        } else {
            return FAIL(err, STATUS_INVALID, "unexpected '%s'; see trainer %s --help",
                        argument.value, command->name);
        }
    }
    if (status != STATUS_OK && status != STATUS_END) {
        return status;
    }
    if (invocation->fresh && invocation->resume) {
        return FAIL(err, STATUS_INVALID, "--fresh and --resume contradict each other");
    }
    invocation->serve.is_pinned = invocation->checkpoint != NULL;
    if (takes_dir && invocation->operand != NULL) {
        return take_directory(command, invocation, err);
    }
    if (takes_job && invocation->conf == NULL) {
        return FAIL(err, STATUS_INVALID, "name the job with --conf job.yaml; see trainer --help");
    }
    if (!takes_job) {
        return STATUS_OK;
    }
    TRY(job_load(&invocation->job, invocation->conf, invocation->overrides.items,
                 invocation->overrides.count, err));
    return enter_previous(invocation, err);
}

int main(int argc, char **argv)
{
    if (help_answer(argc, argv, "trainer", trainer_usages)) {
        return 0;
    }
    handle_signals();
    log_open("trainer");
    systemd_open();
    struct invocation invocation = {.stop = &stop};
    /* Found first, so that a wrong command line is reported as an event too. */
    for (int i = 1; i < argc; i++) {
        invocation.json |= strcmp(argv[i], "--json") == 0;
    }
    invocation.overrides.items = (const char **)calloc((size_t)argc + 1, sizeof(char *));
    invocation.keep.items = (const char **)calloc((size_t)argc + 1, sizeof(char *));
    struct arguments arguments = {argv + 1, argc - 1};
    const struct command *command = &commands[0];
    struct error err;
    enum status status = invocation.overrides.items == NULL || invocation.keep.items == NULL
                             ? FAIL_NO_MEMORY(&err)
                             : pick_command(&arguments, &command, &err);
    if (status == STATUS_OK) {
        status = parse(&arguments, command, &invocation, &err);
    }
    if (status == STATUS_OK && is_reader(command)) {
        budget_be_first_to_go();
    }
    if (status == STATUS_OK && (command->run == command_train || command->run == command_launch)) {
        status = service_start(&invocation.job, command->run == command_launch, &err);
    }
    if (status == STATUS_OK && invocation.conf != NULL && command->run != command_checkpoints &&
        command->run != command_serve && command->run != command_resize) {
        stall_init(invocation.job.cluster.rpc_deadline_ms, &stop);
        status = complete_job(&invocation, command->run, &err);
    }
    if (status == STATUS_OK) {
        status = command->run(&invocation, &err);
    }
    if (status == STATUS_OK && (fflush(stdout) != 0 || ferror(stdout))) {
        status = FAIL_ERRNO(&err, STATUS_IO, "cannot write the results to standard output");
    }
    int exit_code = service_finish(status, &err);
    if (status != STATUS_OK && exit_code != SERVICE_EXIT_STOPPED) {
        report_error(invocation.json, status, &err);
    }
    job_fini(&invocation.job);
    free((void *)invocation.overrides.items);
    free((void *)invocation.keep.items);
    return exit_code;
}
