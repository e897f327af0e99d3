#include "common/base/budget.h"
#include "common/base/log.h"
#include "common/base/systemd.h"
#include "common/checkpoint/layout.h"
#include "common/conf/flags.h"
#include "trainer/cli/service.h"
#include "trainer/cli/subcommands.h"
#include "trainer/data/input/stall.h"
#include "trainer/report/results.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char usage[] =
    "usage: trainer --conf JOB [--rank N] [--fresh | --resume]      train, or go on training\n"
    "       trainer launch --conf JOB --pservers N --trainers M     a cluster on this machine\n"
    "       trainer check --conf JOB            check job, data, servers and devices; show rows\n"
    "       trainer eval --conf JOB [--input FILE] [--by COLUMN] [--importance]\n"
    "       trainer predict --conf JOB --input FILE [--output FILE] [--keep COLUMN]...\n"
    "       trainer serve --conf JOB [--listen HOST:PORT]           score rows over HTTP\n"
    "       trainer embed --conf JOB --layer query|item|LAYER|FIELD --input FILE\n"
    "                     [--keep COLUMN]... [--output X.parquet|X.npy|X.tsv]\n"
    "       trainer export --conf JOB --format onnx|safetensors|text|checkpoint --output PATH\n"
    "       trainer export DIR --format F --output PATH             the same, with no job file\n"
    "       trainer inspect DIR                 describe checkpoints, and verify their checksums\n"
    "       trainer checkpoints list|verify|prune --conf JOB        through the job's servers\n"
    "       trainer resize --conf JOB           move the running job to the servers that JOB "
    "lists\n"
    "\n"
    "  --conf JOB           the job's YAML file\n"
    "  --set KEY=VALUE      change one of its keys; may be repeated\n"
    "  --json               print results as one JSON object a line\n"
    "  --rank N             this trainer's number, from 0\n"
    "  --fresh              train a new model; the old one is kept as DIR/previous\n"
    "  --resume             go on from the newest checkpoint although the job has changed\n"
    "  --checkpoint WHICH   for eval, predict, export, checkpoints: best, latest, previous, a "
    "step\n"
    "  --graph              for check: print the model as Graphviz DOT, and nothing else\n"
    "  --by COLUMN          for eval: also measure the rows of each of this column's values\n"
    "  --importance         for eval: also measure what permuting each input costs\n"
    "  --keep COLUMN        for predict and embed: copy this column first; may be repeated\n"
    "  --layer NAME         for embed, and export to onnx: a tower, a layer or a field\n"
    "  --output FILE        for predict: a name that ends with .parquet gives Parquet\n"
    "\n"
    "For serve, which follows the job's checkpoints unless --checkpoint pins one:\n"
    "  --listen HOST:PORT   by default 127.0.0.1:6166, for this user alone\n"
    "  --secret-file FILE --tls-cert FILE --tls-key FILE    admit those who send the secret\n"
    "  --insecure           listen on any address with no secret, or with no TLS\n"
    "  --metrics HOST:PORT  a port for metrics and health, open to everybody\n"
    "  --remote-rows [--row-cache SIZE]                     leave the tables on the servers\n"
    "  --threads N --max-connections N --max-rows N --max-body SIZE --client-timeout TIME\n"
    "\n"
    "Exit status: 0 done; 1 failed or interrupted; 2 wrong command, job or data; 3 diverged.\n";

struct command {
    const char *name;
    enum status (*run)(struct invocation *invocation, struct error *err);
    const char *flags; /* Those that it takes besides --json and --set, each with a space after. */
};

static const struct command commands[] = {
    {"train", command_train, "--conf --rank --fresh --resume "},
    {"launch", command_launch, "--conf --pservers --trainers --fresh --resume "},
    {"check", command_check, "--conf --graph "},
    {"eval", command_eval, "--conf --input --checkpoint --by --importance "},
    {"predict", command_predict, "--conf --input --output --keep --checkpoint "},
    {"serve", command_serve,
     "--conf --checkpoint --listen --metrics --secret-file --tls-cert --tls-key --insecure "
     "--remote-rows --row-cache --threads --max-connections --max-rows --max-body "
     "--client-timeout "},
    {"embed", command_embed, "--conf --layer --input --output --keep --checkpoint "},
    {"export", command_export, "--conf --format --layer --output --checkpoint "},
    {"inspect", command_inspect, ""},
    {"checkpoints", command_checkpoints, "--conf --checkpoint "},
    {"resize", command_resize, "--conf "},
};

struct command_line {
    const struct command *command;
    const char *conf;
    const char **overrides;
    size_t override_count;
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

static enum status pick_command(struct arguments *arguments, struct command_line *line,
                                struct error *err)
{
    line->command = &commands[0];
    if (arguments->left == 0 || arguments->next[0][0] == '-') {
        return STATUS_OK;
    }
    const char *name = *arguments->next++;
    arguments->left--;
    for (; line->command < commands + COUNT_OF(commands); line->command++) {
        if (strcmp(line->command->name, name) == 0) {
            return STATUS_OK;
        }
    }
    return FAIL(err, STATUS_INVALID, "there is no command '%s'; see trainer --help", name);
}

static enum status take_flag(const struct argument *argument, struct command_line *line,
                             struct invocation *invocation, struct error *err)
{
    const struct {
        const char *name;
        const char **text;
        bool *is_given;
    } targets[] = {
        {"--conf", &line->conf, NULL},
        {"--rank", &invocation->rank, NULL},
        {"--input", &invocation->input, NULL},
        {"--output", &invocation->output, NULL},
        {"--format", &invocation->format, NULL},
        {"--layer", &invocation->layer, NULL},
        {"--keep", NULL, NULL},
        {"--checkpoint", &invocation->checkpoint, NULL},
        {"--pservers", &invocation->pservers, NULL},
        {"--trainers", &invocation->trainers, NULL},
        {"--by", &invocation->by, NULL},
        {"--importance", NULL, &invocation->importance},
        {"--graph", NULL, &invocation->graph},
        {"--fresh", NULL, &invocation->fresh},
        {"--resume", NULL, &invocation->resume},
        {"--listen", &invocation->serve.listen, NULL},
        {"--metrics", &invocation->serve.metrics, NULL},
        {"--secret-file", &invocation->serve.secret_file, NULL},
        {"--tls-cert", &invocation->serve.tls_cert, NULL},
        {"--tls-key", &invocation->serve.tls_key, NULL},
        {"--row-cache", &invocation->serve.row_cache, NULL},
        {"--threads", &invocation->serve.threads, NULL},
        {"--max-connections", &invocation->serve.max_connections, NULL},
        {"--max-rows", &invocation->serve.max_rows, NULL},
        {"--max-body", &invocation->serve.max_body, NULL},
        {"--client-timeout", &invocation->serve.client_timeout, NULL},
        {"--insecure", NULL, &invocation->serve.insecure},
        {"--remote-rows", NULL, &invocation->serve.remote_rows},
    };
    const char *name = argument->flag->name;
    if (strcmp(name, "--set") == 0) {
        line->overrides[line->override_count++] = argument->value;
    }
    for (size_t i = 0; i < COUNT_OF(targets); i++) {
        if (strcmp(targets[i].name, name) != 0) {
            continue;
        }
        if (strstr(line->command->flags, name) == NULL) {
            return FAIL(err, STATUS_INVALID, "%s takes no %s; see trainer --help",
                        line->command->name, name);
        }
        if (strcmp(name, "--keep") == 0) {
            invocation->keep.items[invocation->keep.count++] = argument->value;
        } else if (targets[i].text == NULL) {
            *targets[i].is_given = true;
        } else if (*targets[i].text == NULL) {
            *targets[i].text = argument->value;
        } else {
            return FAIL(err, STATUS_INVALID, "%s is given twice", name);
        }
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
static enum status take_directory(const struct command_line *line, struct invocation *invocation,
                                  struct error *err)
{
    if (line->conf != NULL || line->override_count > 0) {
        return FAIL(err, STATUS_INVALID,
                    "unexpected '%s' beside --conf or --set; see trainer --help",
                    invocation->operand);
    }
    TRY(job_load(&invocation->job, "/dev/null", (const char *[]){"data.train=-"}, 1, err));
    invocation->job.checkpoint.dir = (struct conf_path){invocation->operand, invocation->operand};
    return enter_previous(invocation, err);
}

static enum status parse(struct arguments *arguments, struct command_line *line,
                         struct invocation *invocation, struct error *err)
{
    static const struct flag flags[] = {
        {"--conf", true},
        {"--set", true},
        {"--json", false},
        {"--rank", true},
        {"--fresh", false},
        {"--resume", false},
        {"--input", true},
        {"--output", true},
        {"--keep", true},
        {"--checkpoint", true},
        {"--pservers", true},
        {"--trainers", true},
        {"--graph", false},
        {"--format", true},
        {"--layer", true},
        {"--by", true},
        {"--importance", false},
        {"--listen", true},
        {"--metrics", true},
        {"--secret-file", true},
        {"--tls-cert", true},
        {"--tls-key", true},
        {"--row-cache", true},
        {"--threads", true},
        {"--max-connections", true},
        {"--max-rows", true},
        {"--max-body", true},
        {"--client-timeout", true},
        {"--insecure", false},
        {"--remote-rows", false},
        {NULL, false},
    };
    TRY(pick_command(arguments, line, err));
    bool takes_job = strstr(line->command->flags, "--conf") != NULL;
    bool exports = line->command->run == command_export;
    bool takes_operand = !takes_job || exports || line->command->run == command_checkpoints;
    struct argument argument;
    enum status status;
    while ((status = arguments_next(arguments, flags, &argument, err)) == STATUS_OK) {
        if (argument.flag != NULL) {
            TRY(take_flag(&argument, line, invocation, err));
        } else if (takes_operand && invocation->operand == NULL) {
            invocation->operand = argument.value;
        } else {
            return FAIL(err, STATUS_INVALID, "unexpected '%s'; see trainer --help", argument.value);
        }
    }
    if (status != STATUS_OK && status != STATUS_END) {
        return status;
    }
    if (invocation->fresh && invocation->resume) {
        return FAIL(err, STATUS_INVALID, "--fresh and --resume contradict each other");
    }
    if (exports && invocation->operand != NULL) {
        return take_directory(line, invocation, err);
    }
    if (takes_job && line->conf == NULL) {
        return FAIL(err, STATUS_INVALID, "name the job with --conf job.yaml; see trainer --help");
    }
    if (!takes_job) {
        return STATUS_OK;
    }
    TRY(job_load(&invocation->job, line->conf, line->overrides, line->override_count, err));
    invocation->serve.is_pinned = invocation->checkpoint != NULL;
    return enter_previous(invocation, err);
}

int main(int argc, char **argv)
{
    if (arguments_answer_help(argc, argv, "trainer", usage)) {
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
    struct command_line line = {.overrides = calloc((size_t)argc + 1, sizeof *line.overrides)};
    invocation.keep.items = (const char **)calloc((size_t)argc + 1, sizeof(char *));
    struct error err;
    enum status status =
        line.overrides == NULL || invocation.keep.items == NULL
            ? FAIL_NO_MEMORY(&err)
            : parse(&(struct arguments){argv + 1, argc - 1}, &line, &invocation, &err);
    if (status == STATUS_OK && is_reader(line.command)) {
        budget_be_first_to_go();
    }
    if (status == STATUS_OK &&
        (line.command->run == command_train || line.command->run == command_launch)) {
        status = service_start(&invocation.job, line.command->run == command_launch, &err);
    }
    if (status == STATUS_OK && line.conf != NULL && line.command->run != command_checkpoints &&
        line.command->run != command_serve && line.command->run != command_resize) {
        stall_init(invocation.job.cluster.rpc_deadline_ms, &stop);
        status = resolve_roles(&invocation, line.command->run, &err);
    }
    if (status == STATUS_OK) {
        status = line.command->run(&invocation, &err);
    }
    if (status == STATUS_OK && (fflush(stdout) != 0 || ferror(stdout))) {
        status = FAIL_ERRNO(&err, STATUS_IO, "cannot write the results to standard output");
    }
    int exit_code = service_finish(status, &err);
    if (status != STATUS_OK && exit_code != SERVICE_EXIT_STOPPED) {
        report_error(invocation.json, status, &err);
    }
    job_fini(&invocation.job);
    free((void *)line.overrides);
    free((void *)invocation.keep.items);
    return exit_code;
}
