#include "trainer/model/stored_settings.h"

#include "common/base/hash.h"
#include "common/base/text.h"
#include "common/wire/message.h"
#include "trainer/job/batch.h"
#include "trainer/job/stored.h"
#include "trainer/model/setup.h"

/* The keys whose defaults follow from the data, or have changed since version 1. A new one also
 * needs a line in common/checkpoint/migration.c, and one in defaults.c unless its default is fixed.
 */
static const struct {
    const char *key;
    const char *follows; /* If the job has changed this key, the stored value does not apply. */
} decided_keys[] = {
    {"data.ids", NULL},
    {"data.lists", NULL},
    {"data.dense_transform", NULL},
    {"data.value_transform", NULL},
    {"data.pooling", NULL},
    {"model.item_id", NULL},
    {"data.shuffle_rows", NULL},
    {"train.mode", NULL},
    {"train.batch_size", NULL},
    {"train.virtual_workers", "train.batch_size"},
    {"train.sparse_optimizer.lr", "train.sparse_optimizer.type"},
    {"train.sparse_optimizer.initial_accumulator", "train.sparse_optimizer.type"},
    {"train.dense_optimizer.lr", "train.dense_optimizer.type"},
    {"train.dense_optimizer.warmup_steps", "train.dense_optimizer.lr"},
    {"train.dense_optimizer.decay", "train.dense_optimizer.lr"},
    {"train.dense_optimizer.decay_steps", "train.dense_optimizer.decay"},
    {"train.dense_optimizer.final_lr", "train.dense_optimizer.decay"},
};

enum status stored_settings_restore(const struct manifest *manifest, bool is_source, bool logs,
                                    struct job *job, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(decided_keys); i++) {
        const char *key = decided_keys[i].key;
        const char *follows = decided_keys[i].follows;
        if ((!is_source || job_key_effect(key) == EFFECT_MODEL) &&
            (follows == NULL || job_has_stored_value(job, manifest->settings, follows))) {
            TRY(job_restore(job, manifest->settings, key, logs, err));
        }
    }
    return job_restore_labels(job, manifest->settings, logs, err);
}

uint64_t stored_settings_integer(const struct manifest *manifest, const char *key)
{
    struct bytes text = {0};
    uint64_t value = 0;
    settings_find(manifest->settings, key, &text);
    for (size_t i = 0; i < text.size; i++) {
        value = value * 10 + (uint64_t)(((const uint8_t *)text.data)[i] - '0');
    }
    return value;
}

static bool is_files(const char *key)
{
    return strcmp(key, TRAIN_FILES_KEY) == 0;
}

static bool needs_consent(const char *key)
{
    return is_files(key) || strcmp(key, TRAINERS_KEY) == 0 || job_key_effect(key) >= EFFECT_UPDATES;
}

static bool cuts_batches(const char *key)
{
    return job_key_effect(key) == EFFECT_BATCHES || strcmp(key, WORKERS_KEY) == 0 ||
           strcmp(key, TRAINERS_KEY) == 0;
}

static bool is_shape(const char *key)
{
    return strncmp(key, VARIABLE_KEY_PREFIX, strlen(VARIABLE_KEY_PREFIX)) == 0;
}

static bool is_model(const char *key)
{
    return job_key_effect(key) == EFFECT_MODEL;
}

size_t stored_settings_changes(const struct manifest *manifest, struct bytes settings,
                               struct buffer *out)
{
    return settings_compare(manifest->settings, settings, needs_consent, out);
}

/* If any key that `matters` has changed, `err` lists them. */
static bool has_changed(const struct manifest *manifest, struct bytes settings,
                        bool (*matters)(const char *key), struct error *err)
{
    struct buffer changes = {0};
    size_t count = settings_compare(manifest->settings, settings, matters, &changes);
    error_set(err, "%.700s", buffer_text(&changes));
    buffer_fini(&changes);
    return count > 0;
}

enum status stored_settings_check_shapes(const struct manifest *manifest, struct bytes settings,
                                         struct error *err)
{
    return has_changed(manifest, settings, is_shape, err)
               ? FAIL_WRAP(err, STATUS_INVALID,
                           "the checkpoint's weights do not fit, as shapes have changed")
               : STATUS_OK;
}

enum status stored_settings_check_model(const struct manifest *manifest, struct bytes settings,
                                        struct error *err)
{
    return has_changed(manifest, settings, is_model, err)
               ? FAIL_WRAP(err, STATUS_INVALID,
                           "the checkpoint was trained with other settings than the job has now")
               : stored_settings_check_shapes(manifest, settings, err);
}

static bool has_stopped_early(const struct manifest *manifest)
{
    uint64_t patience = stored_settings_integer(manifest, "train.early_stopping");
    return patience > 0 && manifest->validation.evaluations_since >= patience;
}

bool stored_settings_is_finished(const struct manifest *manifest, const struct job *job)
{
    uint64_t patience = job->train.early_stopping;
    if (manifest->finished && has_stopped_early(manifest)) {
        return patience > 0 && manifest->validation.evaluations_since >= patience;
    }
    return manifest->finished &&
           stored_settings_integer(manifest, "train.epochs") >= job->train.epochs;
}

static bool spoils_scores(const char *key)
{
    return needs_consent(key) || strcmp(key, EVAL_FILES_KEY) == 0 ||
           strcmp(key, "train.eval_group") == 0;
}

struct validation_state stored_settings_validation(const struct manifest *manifest,
                                                   const struct job *job, struct bytes settings)
{
    struct error unused;
    if (job->train.early_stopping > 0 && !has_changed(manifest, settings, spoils_scores, &unused)) {
        return manifest->validation;
    }
    return (struct validation_state){.evaluated_step = manifest->validation.evaluated_step};
}

void stored_settings_places(const struct manifest *manifest, struct bytes settings, uint64_t *marks,
                            size_t count)
{
    struct error unused;
    size_t stored = manifest->marks.size / sizeof *marks;
    if (has_changed(manifest, settings, is_files, &unused)) {
        memset(marks, 0, count * sizeof *marks);
        return;
    }
    struct bytes mode = {0};
    settings_find(manifest->settings, "train.mode", &mode);
    bool is_sync = bytes_equal(mode, (struct bytes){"sync", strlen("sync")});
    /* A run that went to its end has been through its last epoch, though no mark says so. */
    bool has_ended = manifest->finished && !has_stopped_early(manifest);
    uint64_t floor =
        has_ended ? position_make(stored_settings_integer(manifest, "train.epochs"), 0) : 0;
    /* Version 1 read the rows in another order. Under data.watch each trainer has its own place. */
    bool is_recut = manifest->version == 1 ||
                    has_changed(manifest, settings, cuts_batches, &unused) ||
                    (manifest->round.size > 0 && count != stored);
    uint64_t lowest = UINT64_MAX;
    uint64_t highest = 0;
    for (size_t i = 0; i < stored; i++) {
        uint64_t mark = integer_at(manifest->marks, i);
        highest = MAX_OF(highest, mark);
        lowest = mark == 0 && is_sync ? lowest : MIN_OF(lowest, mark);
    }
    /* No sync step mixes two epochs, and a rank need not use all of its marks. */
    if (is_sync && manifest->version > 1 && manifest->round.size == 0) {
        lowest = highest;
    }
    for (size_t i = 0; i < count; i++) {
        uint64_t mark = highest; /* Sync workers keep step, but for those whose data has ended. */
        if (is_recut) {
            mark = position_make(position_epoch(MIN_OF(lowest, highest)), 0);
        } else if (!is_sync || manifest->round.size > 0) {
            mark = i < stored ? integer_at(manifest->marks, i) : 0;
        }
        marks[i] = MAX_OF(mark, floor);
    }
}

uint64_t stored_settings_fresh_key(const struct job *job, struct bytes settings)
{
    const char *paths[] = {job->checkpoint.init_from.written,
                           job->data.watch ? job->data.train.items[0] : NULL};
    uint64_t key = 0;
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        key = hash_bytes(paths[i], paths[i] == NULL ? 0 : strlen(paths[i]), key);
    }
    struct setting line;
    while (settings_next(&settings, &line)) {
        if (strcmp(line.key, THREADS_KEY) != 0 && strcmp(line.key, WORKERS_KEY) != 0 &&
            strcmp(line.key, "cluster.trainers") != 0) {
            key = hash_bytes(line.value.data, line.value.size, key);
        }
    }
    return key | 2;
}
