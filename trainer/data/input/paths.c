#include "trainer/data/input/paths.h"

#include "trainer/data/input/source.h"
#include "trainer/data/input/stall.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int paths_is_data_entry(const struct dirent *entry)
{
    return entry->d_name[0] != '.' && entry->d_name[0] != '_';
}

int paths_compare_entries(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

struct walk {
    path_visitor visit;
    void *context;
    size_t files;
    char root[PATH_MAX]; /* With its links resolved. */
};

static bool resolve(const char *path, char real[PATH_MAX])
{
    stall_begin(path, STALL_FILE_SYSTEM);
    bool is_resolved = realpath(path, real) != NULL;
    stall_end();
    return is_resolved;
}

static bool is_within(const char *path, const char *folder)
{
    size_t size = strlen(folder);
    return strncmp(path, folder, size) == 0 &&
           (path[size] == '/' || path[size] == '\0' || size == 1);
}

/* A link such as `latest` would show a folder's files under a second name. */
static bool is_link_to_same_files(const struct walk *walk, const char *folder, const char *path)
{
    char target[PATH_MAX];
    char parent[PATH_MAX];
    stall_begin(path, STALL_FILE_SYSTEM);
    bool is_link = readlink(path, target, sizeof target) > 0;
    stall_end();
    return is_link && resolve(path, target) && resolve(folder, parent) &&
           (is_within(target, walk->root) || is_within(walk->root, target) ||
            is_within(parent, target));
}

/* Such a table keeps the files of deleted and rewritten rows, and only its log says which count. */
static enum status refuse_logged_table(const char *folder, struct error *err)
{
    static const char *const logs[][2] = {{"_delta_log", "Delta Lake"}, {".hoodie", "Hudi"}};
    for (size_t i = 0; i < COUNT_OF(logs); i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", folder, logs[i][0]);
        if (stall_is_folder(path)) {
            return FAIL(err, STATUS_INVALID,
                        "%s is a %s table, whose files may hold deleted rows; export it as plain "
                        "Parquet, or name the files with a glob if it was only appended to",
                        folder, logs[i][1]);
        }
    }
    return STATUS_OK;
}

/* NOLINTNEXTLINE(misc-no-recursion): the longest path that the system takes bounds the depth. */
static enum status walk_folder(struct walk *walk, const char *folder, struct error *err)
{
    TRY(refuse_logged_table(folder, err));
    struct dirent **entries;
    stall_begin(folder, STALL_FILE_SYSTEM);
    int count = scandir(folder, &entries, paths_is_data_entry, paths_compare_entries);
    stall_end();
    if (count < 0) {
        return FAIL_ERRNO(err, STATUS_INVALID, "cannot list %s", folder);
    }
    const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
    struct buffer path = {0};
    enum status status = STATUS_OK;
    for (int i = 0; i < count && status == STATUS_OK; i++) {
        buffer_clear(&path);
        buffer_printf(&path, "%s%s%s", folder, slash, entries[i]->d_name);
        if (path.failed) {
            status = FAIL_NO_MEMORY(err);
        } else if (!stall_is_folder(buffer_text(&path))) {
            walk->files++;
            status = walk->visit(walk->context, buffer_text(&path), err);
        } else if (!is_link_to_same_files(walk, folder, buffer_text(&path))) {
            status = walk_folder(walk, buffer_text(&path), err);
        }
    }
    for (int i = 0; i < count; i++) {
        free(entries[i]);
    }
    free((void *)entries);
    buffer_fini(&path);
    return status;
}

static enum status visit_path(struct walk *walk, const char *path, struct error *err)
{
    if (!stall_is_folder(path)) {
        walk->files++;
        return walk->visit(walk->context, path, err);
    }
    if (!resolve(path, walk->root)) {
        return FAIL_ERRNO(err, STATUS_INVALID, "cannot list %s", path);
    }
    return walk_folder(walk, path, err);
}

static enum status check_any_file(const struct walk *walk, const char *folder, struct error *err)
{
    return walk->files > 0 ? STATUS_OK
                           : FAIL(err, STATUS_INVALID, "the folder %s has no files", folder);
}

/* Escapes the leading folders that exist as written, so that a job in "runs [old]/" can glob. */
static void escape_folders(const char *pattern, struct buffer *out)
{
    size_t literal_bytes = 0;
    for (const char *slash = strchr(pattern, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        buffer_clear(out);
        buffer_printf(out, "%.*s/", (int)(slash - pattern), pattern);
        if (stall_is_folder(buffer_text(out))) {
            literal_bytes = (size_t)(slash - pattern);
        }
    }
    buffer_clear(out);
    for (size_t i = 0; i < literal_bytes; i++) {
        buffer_printf(out, "%s%c", strchr("*?[\\", pattern[i]) != NULL ? "\\" : "", pattern[i]);
    }
    buffer_printf(out, "%s", pattern + literal_bytes);
}

enum status paths_visit(const char *pattern, path_visitor visit, void *context, struct error *err)
{
    if (strcmp(pattern, "-") == 0 || strcmp(pattern, "/dev/stdin") == 0) {
        return visit(context, SOURCE_STDIN, err);
    }
    struct walk walk = {.visit = visit, .context = context};
    struct stat info;
    if (strpbrk(pattern, "*?[") == NULL || !source_is_file(pattern) ||
        stall_stat(pattern, &info) == 0) {
        TRY(visit_path(&walk, pattern, err));
        return check_any_file(&walk, pattern, err);
    }
    struct buffer escaped = {0};
    escape_folders(pattern, &escaped);
    glob_t matches = {0};
    stall_begin(pattern, STALL_FILE_SYSTEM);
    int result =
        escaped.failed ? GLOB_NOSPACE : glob(buffer_text(&escaped), GLOB_NOSORT, NULL, &matches);
    stall_end();
    buffer_fini(&escaped);
    enum status status = STATUS_OK;
    if (result == GLOB_NOSPACE) {
        status = FAIL_NO_MEMORY(err);
    } else if (result != 0) {
        status = FAIL(err, STATUS_INVALID, "no file matches %s", pattern);
    } else {
        qsort(matches.gl_pathv, matches.gl_pathc, sizeof(char *), compare_paths);
    }
    for (size_t i = 0; status == STATUS_OK && i < matches.gl_pathc; i++) {
        status = visit_path(&walk, matches.gl_pathv[i], err);
    }
    globfree(&matches);
    return status == STATUS_OK ? check_any_file(&walk, pattern, err) : status;
}
