#include "trainer/data/watch/watcher.h"

#include "common/base/hash.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "trainer/data/dataset_files.h"
#include "trainer/data/input/stall.h"
#include "trainer/data/strays.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum {
    ROUND_FILES = 256,
    ROUND_FILES_PER_TRAINER = 8, /* So that many trainers can still take whole files. */
    ROUNDS_PER_FOLDER = 16,      /* Each round costs a scan, so a huge folder has larger ones. */
    ROUND_FILES_MAX = 1 << 19,
    /* A scan looks at about this many old files for changes, and the next at others. */
    OLD_FILES_PER_SCAN = 1000,
    CHANGES_LOGGED = 5,
    PAUSE_MS = 1000,
    PAUSE_PER_SCAN_TIME = 50, /* A huge folder is scanned less often. */
    PAUSE_MS_MAX = 60000,
    /* A stray is tried again, ever less often: a command or a permission may have been at fault. */
    STRAY_RETRY_MS_MIN = 60000
};

struct untaken_file {
    uint64_t name_hash, stamp, since_ms;
    uint64_t retry_ms;   /* 0 unless it is a stray as it is now. */
    uint64_t cause_hash; /* Of what was last said of it; 0 if nothing was. */
};

struct scan {
    struct watcher *watcher;
    uint64_t now_ms, wall_s;
    struct buffer *taken, *round;
    bool *is_seen;                /* For each of `taken`. */
    struct buffer added, untaken; /* Of struct taken_file, and of struct untaken_file. */
    size_t room, changes, settling;
    struct error misfit; /* Of a stray that is named as data, and was there from the start. */
};

/* Both kinds of entry start with the hash of a name. */
static int compare_hashes(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return a < b ? -1 : a > b;
}

static void *find(const struct buffer *entries, size_t entry_bytes, uint64_t name_hash)
{
    return entries->size == 0 ? NULL
                              : bsearch(&name_hash, entries->data, entries->size / entry_bytes,
                                        entry_bytes, compare_hashes);
}

static void sort(struct buffer *entries, size_t entry_bytes)
{
    if (entries->size > 0) {
        qsort(entries->data, entries->size / entry_bytes, entry_bytes, compare_hashes);
    }
}

static uint64_t stamp_of(const struct stat *info)
{
    uint64_t stamp = hash_draw(0, (uint64_t)info->st_size);
    stamp = hash_draw(stamp, (uint64_t)info->st_mtim.tv_sec);
    return hash_draw(stamp, (uint64_t)info->st_mtim.tv_nsec);
}

static void note_old_file(struct scan *scan, const char *path, struct taken_file *file)
{
    size_t index = (size_t)(file - (struct taken_file *)(void *)scan->taken->data);
    size_t stride = 1 + scan->taken->size / sizeof *file / OLD_FILES_PER_SCAN;
    bool is_looked_at = file->gone_s != 0 || (index + scan->watcher->scans) % stride == 0;
    scan->is_seen[index] = true;
    file->gone_s = 0;
    struct stat info;
    if (is_looked_at && stall_stat(path, &info) == 0 && stamp_of(&info) != file->stamp) {
        file->stamp = stamp_of(&info);
        if (++scan->changes <= CHANGES_LOGGED) {
            log_warning("%s has changed since it was taken for training, in its size or its time, "
                        "and is not read again; give new rows a new file name",
                        path);
        }
    }
}

static void announce_stray(struct watcher *watcher, const char *path, const char *cause)
{
    log_warning("%s is left aside (%" PRIu64 " so far), as it has no rows for this job: %s", path,
                watcher->strays, cause);
    if (watcher->prints_json) {
        json_print(JSON_MEMBERS({"event", json_text("left_aside")}, {"file", json_text(path)},
                                {"reason", json_text(cause)},
                                {"count", json_count(watcher->strays)}));
    }
}

/* False if the file is data. */
static bool leave_aside(struct scan *scan, const char *path, uint64_t size,
                        struct untaken_file *file)
{
    struct watcher *watcher = scan->watcher;
    struct error cause;
    if (!stray_is(watcher->job, watcher->knows_inputs, path, size, &cause)) {
        return false;
    }
    struct stat info;
    if (stall_stat(path, &info) != 0 || stamp_of(&info) != file->stamp) {
        return true; /* It was not whole after all, and settles anew. */
    }
    file->retry_ms = scan->now_ms + MAX_OF(scan->now_ms - file->since_ms, STRAY_RETRY_MS_MIN);
    uint64_t cause_hash = hash_name(cause.message) | 1;
    watcher->strays += file->cause_hash == 0;
    if (cause_hash != file->cause_hash) {
        file->cause_hash = cause_hash;
        announce_stray(watcher, path, cause.message);
    }
    if (file->since_ms == watcher->first_scan_ms && scan->misfit.message[0] == '\0' &&
        stray_is_named_as_data(path)) {
        scan->misfit = cause;
    }
    return true;
}

/* Its own time of change may come from another machine's clock, so only ours says how long. */
static void note_new_file(struct scan *scan, const char *path, struct bytes name,
                          uint64_t name_hash)
{
    const struct job *job = scan->watcher->job;
    struct stat info;
    if (stall_stat(path, &info) != 0 || info.st_size == 0) {
        return;
    }
    struct untaken_file file = {name_hash, stamp_of(&info), .since_ms = scan->now_ms};
    const struct untaken_file *before = find(&scan->watcher->untaken, sizeof file, name_hash);
    if (before != NULL && before->stamp == file.stamp) {
        file = *before;
    } else if (before != NULL) {
        file.cause_hash = before->cause_hash;
    }
    if (scan->now_ms - file.since_ms < job->data.watch_settle_ms || scan->now_ms < file.retry_ms ||
        scan->added.size == scan->room * sizeof(struct taken_file) ||
        leave_aside(scan, path, (uint64_t)info.st_size, &file)) {
        scan->settling += file.retry_ms == 0;
        buffer_append(&scan->untaken, &file, sizeof file);
        return;
    }
    struct taken_file taken = {name_hash, file.stamp, 0};
    buffer_append(&scan->added, &taken, sizeof taken);
    round_encode_file(&(struct round_file){name, (uint64_t)info.st_size, false}, scan->round);
}

static enum status note_file(void *context, const char *path, struct error *err)
{
    (void)err;
    struct scan *scan = context;
    const char *text = path + MIN_OF(scan->watcher->root.size, strlen(path));
    struct bytes name = {text, strlen(text)};
    uint64_t name_hash = hash_bytes(name.data, name.size, 0);
    struct taken_file *old = find(scan->taken, sizeof *old, name_hash);
    if (old != NULL) {
        note_old_file(scan, path, old);
    } else {
        note_new_file(scan, path, name, name_hash);
    }
    return STATUS_OK;
}

/* Only new files push old ones out: with none, the folder may be a bare mount point. */
static void note_gone_files(const struct scan *scan, uint64_t wall_s)
{
    struct taken_file *files = (void *)scan->taken->data;
    size_t kept = 0;
    for (size_t i = 0; i < scan->taken->size / sizeof *files; i++) {
        struct taken_file file = files[i];
        file.gone_s = scan->is_seen[i] || file.gone_s != 0 ? file.gone_s : wall_s;
        if (file.gone_s == 0 || scan->added.size == 0 || wall_s < file.gone_s + WATCHER_MEMORY_S) {
            files[kept++] = file;
        }
    }
    scan->taken->size = kept * sizeof *files;
}

static size_t round_room(const struct watcher *watcher, const struct buffer *taken)
{
    size_t known = taken->size / sizeof(struct taken_file) + watcher->settling;
    size_t room = MAX_OF(ROUND_FILES, ROUND_FILES_PER_TRAINER * watcher->job->cluster.trainers);
    room = MAX_OF(room, known / ROUNDS_PER_FOLDER);
    return MIN_OF(room, ROUND_FILES_MAX);
}

static enum status look(void *context, struct error *err)
{
    struct scan *scan = context;
    struct watcher *watcher = scan->watcher;
    if (watched_files_visit(watcher->job->data.train.items[0], note_file, scan, err) == STATUS_OK) {
        watcher->trouble.message[0] = '\0';
        note_gone_files(scan, scan->wall_s);
    } else if (strcmp(watcher->trouble.message, err->message) != 0) {
        watcher->trouble = *err;
        log_warning("%s; still watching", err->message);
    }
    if (scan->changes > CHANGES_LOGGED) {
        log_warning("so have %zu more files", scan->changes - CHANGES_LOGGED);
    }
    if (scan->added.size > 0) {
        buffer_append(scan->taken, scan->added.data, scan->added.size);
        sort(scan->taken, sizeof(struct taken_file));
    }
    if (scan->added.failed || scan->untaken.failed || scan->taken->failed || scan->round->failed) {
        return FAIL_NO_MEMORY(err);
    }
    if (scan->taken->size == 0 && scan->settling == 0 && scan->misfit.message[0] != '\0') {
        *err = scan->misfit;
        return dataset_advise(STATUS_INVALID, err);
    }
    return scan->added.size > 0 ? STATUS_OK : STATUS_AGAIN;
}

enum status watcher_scan(struct watcher *watcher, uint64_t now_ms, uint64_t wall_s,
                         struct buffer *taken, struct buffer *round, struct error *err)
{
    if (taken->size % sizeof(struct taken_file) != 0) {
        return FAIL(err, STATUS_CORRUPT, "the record of trained files is damaged");
    }
    watcher->first_scan_ms = watcher->scans == 0 ? now_ms : watcher->first_scan_ms;
    struct scan scan = {.watcher = watcher,
                        .now_ms = now_ms,
                        .wall_s = wall_s,
                        .taken = taken,
                        .round = round,
                        .room = round_room(watcher, taken),
                        .is_seen =
                            memory_aligned(taken->size / sizeof(struct taken_file), sizeof(bool))};
    enum status status = scan.is_seen == NULL ? FAIL_NO_MEMORY(err) : stall_run(look, &scan, err);
    sort(&scan.untaken, sizeof(struct untaken_file));
    buffer_fini(&watcher->untaken);
    watcher->untaken = scan.untaken;
    watcher->settling = scan.settling;
    watcher->scans++;
    buffer_fini(&scan.added);
    free(scan.is_seen);
    return status;
}

uint64_t watcher_plan_pause(struct watcher *watcher, uint64_t took_ms)
{
    /* One slow scan may only mean that the process was held up. */
    uint64_t scan_ms = MIN_OF(took_ms, watcher->last_scan_ms);
    watcher->last_scan_ms = took_ms;
    uint64_t settle_ms = watcher->job->data.watch_settle_ms;
    uint64_t pause_ms =
        MAX_OF(MIN_OF(settle_ms, PAUSE_MS), MIN_OF(scan_ms * PAUSE_PER_SCAN_TIME, PAUSE_MS_MAX));
    return watcher->settling > 0 ? MIN_OF(pause_ms, MAX_OF(settle_ms, scan_ms)) : pause_ms;
}

void watcher_forget(struct buffer *taken, struct bytes name)
{
    uint8_t *entry = find(taken, sizeof(struct taken_file), hash_bytes(name.data, name.size, 0));
    if (entry != NULL) {
        taken->size -= sizeof(struct taken_file);
        memmove(entry, entry + sizeof(struct taken_file),
                taken->size - (size_t)(entry - taken->data));
    }
}

static enum status find_root(void *context, struct error *err)
{
    struct watcher *watcher = context;
    return watched_files_root(watcher->job->data.train.items[0], &watcher->root, err);
}

enum status watcher_init(struct watcher *watcher, const struct job *job, struct error *err)
{
    *watcher = (struct watcher){.job = job};
    return stall_run(find_root, watcher, err);
}

void watcher_fini(struct watcher *watcher)
{
    buffer_fini(&watcher->root);
    buffer_fini(&watcher->untaken);
}
