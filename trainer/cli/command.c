#include "trainer/cli/command.h"

#include "common/conf/scalar.h"
#include "trainer/data/input/paths.h"
#include "trainer/exchange/output_guard.h"
#include "trainer/model/saved_model.h"

#include <sys/stat.h>

#include <stdlib.h>
#include <unistd.h>

enum status flag_integer(const char *flag, const char *text, uint64_t min, uint64_t max,
                         uint64_t *value, struct error *err)
{
    return text == NULL || scalar_integer(text, min, max, value, err) == STATUS_OK
               ? STATUS_OK
               : FAIL_WRAP(err, STATUS_INVALID, "%s", flag);
}

enum status flag_selector(const struct invocation *invocation, struct checkpoint_selector *selector,
                          struct error *err)
{
    const char *text = invocation->checkpoint;
    *selector = (struct checkpoint_selector){text == NULL ? CHOOSE_DEFAULT : CHOOSE_STEP, 0};
    if (text != NULL && strcmp(text, "best") == 0) {
        selector->kind = CHOOSE_BEST;
    } else if (text != NULL && strcmp(text, "latest") == 0) {
        selector->kind = CHOOSE_LATEST;
    } else if (text != NULL &&
               scalar_integer(text, 0, UINT64_MAX, &selector->step, err) != STATUS_OK) {
        return FAIL(err, STATUS_INVALID,
                    "--checkpoint takes best, latest, previous or a step, not '%s'", text);
    }
    return STATUS_OK;
}

enum status open_chosen_model(const struct invocation *invocation, const struct setup *setup,
                              struct saved_model *model, struct error *err)
{
    *model = (struct saved_model){0};
    struct checkpoint_selector selector;
    TRY(flag_selector(invocation, &selector, err));
    return saved_model_open(model, setup, selector, invocation->stop, err);
}

/* NCCL opens its log anew and empties it, which would lose what a file on stderr holds. */
void keep_nccl_off_stdout(const struct job *job)
{
    struct stat info;
    if (job->train.device == DEVICE_CUDA) {
        bool is_stream =
            fstat(STDERR_FILENO, &info) == 0 && (S_ISCHR(info.st_mode) || S_ISFIFO(info.st_mode));
        setenv("NCCL_DEBUG_FILE", is_stream ? "/dev/stderr" : "nccl-%h-%p.log", 0);
    }
}

void keep_nccl_on_loopback(const struct job *job)
{
    if (job->train.device == DEVICE_CUDA) {
        setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    }
}

/* STATUS_END if `path` is the file that `context`, a struct stat, describes. */
static enum status find_file(void *context, const char *path, struct error *err)
{
    (void)err;
    const struct stat *wanted = context;
    struct stat info;
    bool is_same =
        stat(path, &info) == 0 && info.st_dev == wanted->st_dev && info.st_ino == wanted->st_ino;
    return is_same ? STATUS_END : STATUS_OK;
}

/* The data need not be there any more, so a path that matches nothing is no fault. */
static bool is_being_read(const struct invocation *invocation, const char *path)
{
    const struct job *job = &invocation->job;
    struct conf_strings input = {(const char **)&invocation->input, invocation->input != NULL};
    struct stat info;
    struct error ignored;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode)) {
        return false;
    }
    bool found = find_file(&info, job->path, &ignored) == STATUS_END;
    const struct conf_strings *lists[] = {&job->data.train, &job->data.eval, &job->data.items,
                                          &input};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        for (size_t j = 0; j < lists[i]->count && !found; j++) {
            found = paths_visit(lists[i]->items[j], find_file, &info, &ignored) == STATUS_END;
        }
    }
    return found;
}

enum status check_output(const struct invocation *invocation, struct error *err)
{
    if (invocation->output == NULL) {
        return STATUS_OK;
    }
    if (is_being_read(invocation, invocation->output)) {
        return FAIL(err, STATUS_INVALID, "--output %s would replace the job file or its data",
                    invocation->output);
    }
    return output_guard(invocation->output, err);
}
