#include "common/checkpoint/sweep.h"

#include "common/checkpoint/directory.h"
#include "common/checkpoint/layout.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

static bool holds(struct bytes integers, uint64_t wanted)
{
    for (size_t at = 0; at + sizeof wanted <= integers.size; at += sizeof wanted) {
        if (memcmp((const uint8_t *)integers.data + at, &wanted, sizeof wanted) == 0) {
            return true;
        }
    }
    return false;
}

static bool remove_file(struct sweep *sweep, int folder_fd, const char *name)
{
    struct stat info;
    if (fstatat(folder_fd, name, &info, AT_SYMLINK_NOFOLLOW) != 0 ||
        unlinkat(folder_fd, name, 0) != 0) {
        return errno == ENOENT;
    }
    sweep->removed_files++;
    sweep->freed_bytes += info.st_nlink == 1 ? (uint64_t)info.st_size : 0;
    return true;
}

struct sorting {
    struct sweep *sweep;
    struct buffer named; /* The save ids that the step's manifest has. */
    uint64_t spared_save;
};

static bool remove_unnamed_rows(void *context, int share_fd, const char *name)
{
    struct sorting *sorting = context;
    uint64_t save_id;
    is_rows_name(name, &save_id);
    /* Only the spared save's manifest could say which of the files beside it are its bases. */
    return holds(buffer_bytes(&sorting->named), save_id) ||
           (sorting->spared_save != 0 &&
            faccessat(share_fd, rows_name(sorting->spared_save).text, F_OK, 0) == 0) ||
           remove_file(sorting->sweep, share_fd, name);
}

/* `manifest` is zeroed if there is none. */
static enum status sweep_rows(struct sweep *sweep, const struct folder *step,
                              const struct manifest *manifest, uint64_t spared_save,
                              struct error *err)
{
    struct sorting sorting = {sweep, {0}, spared_save == manifest->save_id ? 0 : spared_save};
    buffer_append(&sorting.named, &manifest->save_id, sizeof manifest->save_id);
    for (size_t i = 0; i < manifest_base_count(manifest); i++) {
        uint64_t save_id = manifest_base(manifest, i).save_id;
        buffer_append(&sorting.named, &save_id, sizeof save_id);
    }
    enum status status = sorting.named.failed
                             ? FAIL_NO_MEMORY(err)
                             : directory_walk_rows(step, &sorting, remove_unnamed_rows, err);
    buffer_fini(&sorting.named);
    return status;
}

/* Removes temporary files and empty folders; one that holds anything refuses by itself.
 */
static enum status tidy_step(struct sweep *sweep, const struct folder *dir,
                             const struct folder *step, uint64_t number, bool has_manifest,
                             struct error *err)
{
    struct buffer names = {0};
    enum status status = folder_list(step, &names, err);
    for (const char *name = NULL; status == STATUS_OK && (name = names_next(&names, name));) {
        if (is_temporary_name(name) || (is_damage_mark_name(name) && !has_manifest)) {
            remove_file(sweep, step->fd, name);
        } else if (is_share_name(name)) {
            unlinkat(step->fd, name, AT_REMOVEDIR);
        }
    }
    unlinkat(dir->fd, step_name(number).text, AT_REMOVEDIR);
    buffer_fini(&names);
    return status;
}

static enum status sweep_step(struct sweep *sweep, const struct folder *dir,
                              const struct folder *step, uint64_t number, bool discard,
                              struct error *err)
{
    struct manifest manifest = {0};
    enum status found = directory_read_step(step, number, &manifest, err);
    enum status status = STATUS_OK;
    if (discard && found != STATUS_END) {
        /* The manifest goes first, so that no crash leaves one that names missing files. */
        status = remove_file(sweep, step->fd, MANIFEST_NAME)
                     ? folder_sync(step, err)
                     : FAIL_ERRNO(err, STATUS_IO, "cannot remove %s/" MANIFEST_NAME, step->path);
        manifest_fini(&manifest);
        found = STATUS_END;
    }
    /* Beside a manifest that cannot be read here, no one can say which files matter. */
    if (status == STATUS_OK &&
        (found == STATUS_OK || (found == STATUS_END && !holds(sweep->kept_steps, number)))) {
        /* In a later step than the spared save's own, its rows are only a dead save's link. */
        bool may_spare = sweep->kept_steps.size == 0 || number == sweep->newest_step;
        status = sweep_rows(sweep, step, &manifest, may_spare ? sweep->spared_save : 0, err);
    }
    manifest_fini(&manifest);
    return status == STATUS_OK ? tidy_step(sweep, dir, step, number, found != STATUS_END, err)
                               : status;
}

/* The step of the oldest checkpoint to keep. */
static enum status find_oldest_kept(const struct sweep *sweep, const struct folder *dir,
                                    uint64_t *oldest, struct error *err)
{
    struct buffer steps = {0};
    enum status status = sweep->keep == 0 ? STATUS_OK : directory_steps(dir, &steps, err);
    const uint64_t *items = (const uint64_t *)steps.data;
    uint64_t kept = 0;
    *oldest = 0;
    for (size_t i = steps.size / sizeof *items; i-- > 0 && kept < sweep->keep;) {
        kept += items[i] <= sweep->newest_step;
        *oldest = kept == sweep->keep ? items[i] : 0;
    }
    buffer_fini(&steps);
    return status;
}

static bool is_discarded(const struct sweep *sweep, uint64_t oldest_kept, uint64_t step)
{
    if (sweep->kept_steps.size > 0) {
        return (step < sweep->newest_step || sweep->removes_later) &&
               !holds(sweep->kept_steps, step);
    }
    bool is_surplus = step < oldest_kept || (step == sweep->replaced_step && step != 0);
    return is_surplus && ((step != sweep->best_step && step != sweep->copied_step) || step == 0);
}

static bool is_of_another_run(const struct sweep *sweep, const struct folder *step, uint64_t number)
{
    struct manifest manifest = {0};
    struct error unused;
    bool is_ours = directory_read_step(step, number, &manifest, &unused) == STATUS_OK &&
                   manifest.run.id == sweep->run_id;
    manifest_fini(&manifest);
    return !is_ours;
}

static enum status sweep_steps(struct sweep *sweep, const struct folder *dir, uint64_t oldest_kept,
                               bool replaces, struct error *err)
{
    struct buffer steps = {0};
    enum status status = directory_all_steps(dir, &steps, err);
    const uint64_t *items = (const uint64_t *)steps.data;
    for (size_t i = 0; status == STATUS_OK && i < steps.size / sizeof *items; i++) {
        struct folder step;
        status = folder_enter(&step, dir, step_name(items[i]).text, false, err);
        if (status == STATUS_OK) {
            bool discard = replaces ? items[i] != sweep->newest_step &&
                                          is_of_another_run(sweep, &step, items[i])
                                    : is_discarded(sweep, oldest_kept, items[i]);
            status = sweep_step(sweep, dir, &step, items[i], discard, err);
        }
        status = status == STATUS_END ? STATUS_OK : status;
        folder_close(&step);
    }
    buffer_fini(&steps);
    return status;
}

enum status sweep_run(struct sweep *sweep, const struct folder *dir, struct error *err)
{
    if (sweep->has_run && directory_is_replacing(dir)) {
        TRY(sweep_steps(sweep, dir, 0, true, err));
        TRY(directory_set_replacing(dir, false, err));
    }
    uint64_t oldest_kept;
    TRY(find_oldest_kept(sweep, dir, &oldest_kept, err));
    return sweep_steps(sweep, dir, oldest_kept, false, err);
}
