#include "trainer/model/saved_model.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/client/session_copies.h"
#include "trainer/model/stored_settings.h"

#include <stdio.h>

static const char *dir_of(const struct saved_model *model)
{
    return store_path(&model->store, &model->scorer.setup->job->checkpoint.dir);
}

static enum status load(void *context, const struct manifest *manifest, struct error *err)
{
    struct saved_model *model = context;
    TRY(stored_settings_check_model(manifest, buffer_bytes(&model->settings), err));
    TRY(session_load_checkpoint(&model->store.session, dir_of(model), manifest, manifest->step,
                                (struct bytes){0}, err));
    model->step = manifest->step;
    model->table_rows = manifest_lookup_rows(manifest);
    return STATUS_OK;
}

enum status saved_model_join(struct session *session, const struct job *job, struct error *err)
{
    struct join_request *join = &session->join;
    snprintf(join->name, sizeof join->name, "%.200s (reader %08" PRIx64 ")", job->name,
             hash_unique_token() >> 32);
    join->trainers = join->workers = join->supervised = join->read_only = 1;
    return session_join(session, err);
}

enum status saved_model_check_place(const struct job *job, struct error *err)
{
    if (job->checkpoint.dir.local == NULL) {
        return FAIL(err, STATUS_INVALID, "%s has no checkpoint.dir, so there is no saved model",
                    job->path);
    }
    return STATUS_OK;
}

enum status saved_model_open(struct saved_model *model, const struct setup *setup,
                             struct checkpoint_selector selector, const _Atomic bool *stop,
                             struct error *err)
{
    const struct job *job = setup->job;
    *model = (struct saved_model){.scorer = {.setup = setup, .store = &model->store, .stop = stop}};
    TRY(saved_model_check_place(job, err));
    setup_describe(setup, &model->settings);
    if (model->settings.failed) {
        return FAIL_NO_MEMORY(err);
    }
    model->scorer.threads = setup_threads(setup, cpu_count());
    struct program_options options = {
        .places = model->scorer.threads, .batch_size = job->train.batch_size, .seed = job->seed};
    TRY(program_compile(job, setup->model, &options, &model->scorer.program, err));

    TRY(store_open(&model->store, job, &setup->parameters, err));
    model->store.session.stop = stop;
    TRY(saved_model_join(&model->store.session, job, err));
    TRY(checkpoint_select(&model->store.session, dir_of(model), selector, load, model, err));
    log_info("using %s/step-%" PRIu64, dir_of(model), model->step);
    return STATUS_OK;
}

void saved_model_close(struct saved_model *model)
{
    session_finish(&model->store.session);
    store_close(&model->store);
    program_destroy(model->scorer.program);
    buffer_fini(&model->settings);
}
