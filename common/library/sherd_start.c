#include "common/library/sherd_start.h"

#include "common/base/text.h"
#include "common/client/session_catalog.h"
#include "common/client/session_copies.h"
#include "common/client/session_synchronize.h"
#include "common/table/table.h"

#include <inttypes.h>

enum {
    FIRST_FLOATS_IN_A_SEND = 1 << 20
};

struct opening {
    sherd_client *client;
    const struct rows *first_rows;
    struct manifest wanted; /* For `load`; without it, its save_id is 0. */
    const char *wanted_dir;
    bool is_resumed; /* From the job's own directory. */
};

static enum status check_settings(const sherd_client *client, const struct manifest *manifest,
                                  struct error *err)
{
    struct buffer changes = {0};
    size_t changed =
        settings_compare(manifest->settings, client->session.join.settings, NULL, &changes);
    error_set(err, "the checkpoint differs in %s", buffer_text(&changes));
    buffer_fini(&changes);
    return changed > 0 ? STATUS_INVALID : STATUS_OK;
}

/* A shard would start a table that the checkpoint lacks afresh. */
static enum status check_tables(const struct schema *schema, const struct manifest *manifest,
                                struct error *err)
{
    for (size_t t = 0; t < schema->count; t++) {
        const struct table_spec *spec = &schema->tables[t];
        const struct table_spec *stored = schema_find(&manifest->schema, spec->name);
        if (stored == NULL && spec->counts_for == 0) {
            return FAIL(err, STATUS_INVALID, "the checkpoint has no table '%s'", spec->name);
        }
        if (stored != NULL && stored->dim != spec->dim) {
            return FAIL(err, STATUS_INVALID,
                        "'%s' has a dim of %" PRIu64 " in the checkpoint, and of %" PRIu64 " here",
                        spec->name, stored->dim, spec->dim);
        }
    }
    return STATUS_OK;
}

/* STATUS_END if the directory has no checkpoint. */
static enum status find_newest_step(struct session *session, const char *dir, uint64_t *step,
                                    struct error *err)
{
    struct buffer steps = {0};
    enum status status = dir[0] == '\0' ? STATUS_OK : session_list(session, dir, &steps, err);
    size_t count = steps.size / sizeof *step;
    *step = count == 0 ? 0 : integer_at(buffer_bytes(&steps), count - 1);
    buffer_fini(&steps);
    return status == STATUS_OK && count == 0 ? STATUS_END : status;
}

/* STATUS_END if it is not there. The newest has no stand-in: nobody would hear of a fallback. */
static enum status read_manifest(struct session *session, struct sherd_checkpoint wanted,
                                 struct manifest *manifest, struct error *err)
{
    if (wanted.dir[0] == '\0') {
        return STATUS_END;
    }
    if (wanted.step == SHERD_NEWEST) {
        TRY(find_newest_step(session, wanted.dir, &wanted.step, err));
    }
    manifest_fini(manifest);
    TRY(session_read_manifest(session, wanted.dir, wanted.step, manifest, err));
    return wanted.id == 0 || wanted.id == manifest->save_id ? STATUS_OK : STATUS_END;
}

enum status sherd_locate(sherd_client *client, const struct sherd_checkpoint *wanted,
                         struct manifest *manifest, const char **dir, struct error *err)
{
    struct session *session = &client->session;
    struct sherd_checkpoint place = {session->join.dir, wanted->step, wanted->id};
    enum status status = STATUS_END;
    if (wanted->dir == NULL || wanted->id != 0) {
        status = read_manifest(session, place, manifest, err);
    }
    if (status == STATUS_END && wanted->dir != NULL) {
        place.dir = wanted->dir;
        status = read_manifest(session, place, manifest, err);
    }
    *dir = place.dir;
    if (status == STATUS_END && wanted->step == SHERD_NEWEST) {
        return FAIL(err, STATUS_INVALID, "there is no checkpoint in '%s'", *dir);
    }
    if (status == STATUS_END) {
        return FAIL(err, STATUS_INVALID, "%s/step-%" PRIu64 " %s", *dir, wanted->step,
                    manifest->save_id != 0
                        ? "is another save than the one that is asked for"
                        : "does not exist; if it was moved, name its directory as checkpoint_dir");
    }
    TRY(status);
    TRY(check_tables(&client->schema, manifest, err));
    return check_settings(client, manifest, err);
}

/* Is shown the checkpoints of the job's own directory, the newest first. */
static enum status plan(void *context, const struct manifest *manifest, bool is_warm_start,
                        uint64_t *marks, struct error *err)
{
    (void)is_warm_start;
    struct opening *opening = context;
    const struct join_request *join = &opening->client->session.join;
    if (opening->wanted.save_id != 0 && opening->wanted.save_id != manifest->save_id) {
        return STATUS_END;
    }
    if (opening->wanted.save_id == 0 && join->fresh) {
        return FAIL(err, STATUS_INVALID,
                    "%s holds a checkpoint; set `resume` or `load`, or use another directory",
                    join->dir);
    }
    /* With other workers, the sequence numbers mean nothing, and start again. */
    if (manifest->trainers == join->trainers && manifest->workers == join->workers) {
        memcpy(marks, manifest->marks.data, manifest->marks.size);
    }
    opening->is_resumed = true;
    return check_settings(opening->client, manifest, err);
}

static enum status write_first_rows(const struct opening *opening, struct error *err)
{
    const struct schema *schema = &opening->client->schema;
    struct call *call = opening->client->session.call;
    struct message send = {.type = MESSAGE_SEND, .send = {.kind = WRITE_FIRST, .weight = 1}};
    struct rows parts[TABLES_MAX] = {{0}};
    for (size_t t = 0; t < schema->count; t++) {
        const struct rows *rows = &opening->first_rows[t];
        size_t dim = schema->tables[t].dim;
        if (!gradient_is_sound(rows->values, rows->count * dim)) {
            return FAIL(err, STATUS_INVALID, "a first row of '%s' is not finite, or is too large",
                        schema->tables[t].name);
        }
        for (size_t at = 0; at < rows->count; at += parts[t].count) {
            parts[t] = (struct rows){rows->ids + at, rows->values + at * dim,
                                     MIN_OF(rows->count - at, FIRST_FLOATS_IN_A_SEND / dim)};
            call_start(call, &send, parts);
            TRY(call_wait(call, WAIT_FOREVER, err));
        }
        parts[t].count = 0;
    }
    return STATUS_OK;
}

/* The job has the directory's lock by now, so the answer holds. */
static enum status note_clash(const struct opening *opening, struct error *err)
{
    sherd_client *client = opening->client;
    const char *dir = client->session.join.dir;
    uint64_t newest;
    enum status status = find_newest_step(&client->session, dir, &newest, err);
    if (status == STATUS_OK && !opening->is_resumed) {
        error_set(&client->clash,
                  "%.400s holds another model than the one that was loaded; to train or save this "
                  "one, give it another checkpoint_dir",
                  dir);
    } else if (status == STATUS_OK && newest > opening->wanted.step) {
        error_set(&client->clash,
                  "%.400s has checkpoints up to step-%" PRIu64
                  ", which training on from step-%" PRIu64
                  " would replace; use another checkpoint_dir, or delete the later ones and load "
                  "again",
                  dir, newest, opening->wanted.step);
    }
    return status == STATUS_END ? STATUS_OK : status;
}

static enum status seed(void *context, struct error *err)
{
    struct opening *opening = context;
    struct session *session = &opening->client->session;
    const struct manifest *wanted = &opening->wanted;
    if (wanted->save_id == 0) {
        return opening->is_resumed ? STATUS_OK : write_first_rows(opening, err);
    }
    if (opening->is_resumed) {
        opening->client->loaded =
            (struct sherd_checkpoint){session->join.dir, wanted->step, wanted->save_id};
    } else {
        /* A warm start would count steps from 0, and so begin the rate's schedule again. */
        TRY(session_load_checkpoint(session, opening->wanted_dir, wanted, wanted->step,
                                    (struct bytes){0}, err));
    }
    return note_clash(opening, err);
}

static enum status join_and_load(struct opening *opening, const struct sherd_checkpoint *load,
                                 struct error *err)
{
    struct session *session = &opening->client->session;
    /* Before the join, which may take the place of a job that the servers still hold. */
    if (load != NULL) {
        TRY(sherd_locate(opening->client, load, &opening->wanted, &opening->wanted_dir, err));
    }
    TRY(session_join(session, err));
    return session_synchronize(session, err);
}

enum status sherd_start(sherd_client *client, const struct sherd_checkpoint *load,
                        const struct rows *first_rows, struct error *err)
{
    struct opening opening = {.client = client, .first_rows = first_rows};
    client->session.hooks = (struct session_hooks){.context = &opening, .plan = plan, .seed = seed};
    enum status status = join_and_load(&opening, load, err);
    client->session.hooks = (struct session_hooks){0};
    manifest_fini(&opening.wanted);
    return status;
}
