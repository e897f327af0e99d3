/* libsherd: where a job keeps its model. Declared in sherd.h. */
#include "common/base/file.h"
#include "common/library/sherd_status.h"
#include "trainer/job/job.h"

static enum status locate(const struct job *job, struct sherd_job_place *place, struct error *err)
{
    _Static_assert(sizeof place->checkpoint_dir >= PATH_MAX, "path_resolve needs the room");
    *place = (struct sherd_job_place){.server_count = job->cluster.pservers.count};
    const char *dir = job->checkpoint.dir.local;
    if (dir != NULL && !path_resolve(NULL, dir, place->checkpoint_dir)) {
        return FAIL_ERRNO(err, STATUS_INVALID, "checkpoint.dir: cannot use the path '%s'", dir);
    }
    return STATUS_OK;
}

enum sherd_status sherd_job_locate(const char *path, const char *const *overrides, size_t count,
                                   struct sherd_job_place *place, struct sherd_error *err)
{
    struct error cause;
    if (path == NULL || place == NULL || (overrides == NULL && count > 0)) {
        return sherd_report(
            FAIL(&cause, STATUS_INVALID, "path, overrides and place must not be NULL"), &cause,
            err);
    }
    struct job job;
    enum status status = job_load(&job, path, overrides, count, &cause);
    if (status == STATUS_OK) {
        status = locate(&job, place, &cause);
    }
    job_fini(&job);
    return sherd_report(status, &cause, err);
}
