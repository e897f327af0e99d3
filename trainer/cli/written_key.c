#include "trainer/cli/written_key.h"

#include "common/base/hash.h"
#include "trainer/data/input/paths.h"
#include "trainer/data/input/stall.h"
#include "trainer/job/job_keys.h"
#include "trainer/model/stored_settings.h"

#include <inttypes.h>
#include <sys/stat.h>

struct sizes {
    const struct conf_strings *paths;
    uint64_t digest;
};

static enum status add_size(void *context, const char *path, struct error *err)
{
    (void)err;
    struct sizes *sizes = context;
    struct stat info;
    if (stat(path, &info) == 0 && info.st_size > 0) {
        sizes->digest = hash_draw(sizes->digest, (uint64_t)info.st_size);
    }
    return STATUS_OK;
}

static enum status add_sizes(void *context, struct error *err)
{
    struct sizes *sizes = context;
    for (size_t i = 0; i < sizes->paths->count; i++) {
        TRY(paths_visit(sizes->paths->items[i], add_size, sizes, err));
    }
    return STATUS_OK;
}

enum status written_key_set(struct job *job, struct error *err)
{
    struct sizes sizes = {.paths = &job->data.train};
    enum status status = job->data.watch ? STATUS_OK : stall_run(add_sizes, &sizes, err);
    if (status != STATUS_OK) {
        return FAIL_WRAP(err, status, "data.train");
    }
    struct buffer text = {0};
    job_describe(job, &text);
    buffer_printf(&text, "sizes=%" PRIu64 "\n", sizes.digest);
    /* A key that is set to its default is not inherited, and neither is a field that is null. */
    for (const struct conf_key *key = job_keys; key < job_keys + job_key_count; key++) {
        if (key->tag != EFFECT_LOCAL) {
            buffer_printf(&text, "%s=%d\n", key->path, conf_origin(job->conf, key->path) != NULL);
        }
    }
    for (size_t i = 0; i < job->data.fields.removed.count; i++) {
        buffer_printf(&text, "removed=%s\n", job->data.fields.removed.items[i]);
    }
    job->written_key = stored_settings_fresh_key(job, buffer_bytes(&text));
    status = text.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
    buffer_fini(&text);
    return status;
}
