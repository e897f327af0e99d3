#include "trainer/cli/prune.h"

#include "common/base/json.h"
#include "common/base/text.h"
#include "common/client/session_catalog.h"
#include "common/client/session_copies.h"
#include "common/client/session_verify.h"

#include <stdio.h>

struct pruning {
    struct session *session;
    const char *dir;
    struct message request;
    uint64_t best_step, copied_step;
    struct buffer listed, kept, removed; /* Steps, newest first in the last two. */
};

/* Nothing goes in favour of a checkpoint that has not been read through. */
static enum status take_as_newest(void *context, const struct manifest *manifest, struct error *err)
{
    struct pruning *pruning = context;
    TRY(session_verify(pruning->session, pruning->dir, manifest, err));
    pruning->request.catalog.prune.step = manifest->step;
    pruning->request.catalog.prune.save_id = manifest->save_id;
    pruning->best_step = manifest->validation.best_step;
    return STATUS_OK;
}

static enum status decide(struct pruning *pruning, uint64_t keep, struct error *err)
{
    enum status status = session_try_checkpoints(pruning->session, pruning->dir, NULL, true,
                                                 take_as_newest, pruning, err);
    if (status != STATUS_OK && status != STATUS_END) {
        return status;
    }
    TRY(session_find_copied(pruning->session, pruning->dir, pruning->request.catalog.prune.step,
                            &pruning->copied_step, err));
    TRY(session_list(pruning->session, pruning->dir, &pruning->listed, err));
    uint64_t counted = 0;
    for (size_t i = pruning->listed.size / sizeof(uint64_t); i-- > 0;) {
        uint64_t step = integer_at(buffer_bytes(&pruning->listed), i);
        counted += step <= pruning->request.catalog.prune.step;
        bool stays = counted <= keep ||
                     ((step == pruning->best_step || step == pruning->copied_step) && step != 0);
        buffer_append(stays ? &pruning->kept : &pruning->removed, &step, sizeof step);
    }
    pruning->request.catalog.prune.kept_steps = buffer_bytes(&pruning->kept);
    return pruning->kept.failed || pruning->removed.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

static json_t *steps_json(const struct buffer *steps)
{
    json_t *list = json_array();
    for (size_t i = steps->size / sizeof(uint64_t); i-- > 0;) {
        json_push(&list, json_count(integer_at(buffer_bytes(steps), i)));
    }
    return list;
}

static void report(const struct pruning *pruning, bool json)
{
    uint64_t files = 0;
    uint64_t bytes = 0;
    for (size_t i = 0; i < pruning->session->call->reply_count; i++) {
        files += pruning->session->call->replies[i]->prune_reply.files;
        bytes += pruning->session->call->replies[i]->prune_reply.bytes;
    }
    if (json) {
        json_print(JSON_MEMBERS({"event", json_text("done")}, {"kept", steps_json(&pruning->kept)},
                                {"removed", steps_json(&pruning->removed)},
                                {"files", json_count(files)}, {"bytes", json_count(bytes)}));
        return;
    }
    for (size_t i = pruning->removed.size / sizeof(uint64_t); i-- > 0;) {
        printf("removed %s/step-%" PRIu64 "\n", pruning->dir,
               integer_at(buffer_bytes(&pruning->removed), i));
    }
    size_t kept = pruning->kept.size / sizeof(uint64_t);
    printf("kept %zu checkpoint%s; removed %" PRIu64 " file%s and freed %s\n", kept,
           kept == 1 ? "" : "s", files, files == 1 ? "" : "s", text_size(bytes).text);
}

static enum status prune(struct pruning *pruning, const struct invocation *invocation,
                         struct error *err)
{
    /* If a job holds the directory on any server, none removes anything. */
    struct message trial = {.type = MESSAGE_PRUNE, .catalog.prune.dry_run = true};
    TRY(session_ask_about(pruning->session, &trial, pruning->dir, err));
    TRY(decide(pruning, invocation->job.checkpoint.keep, err));
    TRY(session_ask_about(pruning->session, &pruning->request, pruning->dir, err));
    report(pruning, invocation->json);
    return STATUS_OK;
}

enum status prune_checkpoints(const struct invocation *invocation, struct session *session,
                              const char *dir, struct error *err)
{
    struct pruning pruning = {.session = session, .dir = dir, .request.type = MESSAGE_PRUNE};
    enum status status = prune(&pruning, invocation, err);
    buffer_fini(&pruning.listed);
    buffer_fini(&pruning.kept);
    buffer_fini(&pruning.removed);
    return status;
}
