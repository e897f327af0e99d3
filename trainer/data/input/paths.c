#include "trainer/data/input/paths.h"

#include "trainer/data/input/source.h"
#include "trainer/data/input/stall.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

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

static enum status visit_entry(const char *folder, const char *name, path_visitor visit,
                               void *context, struct error *err)
{
    struct buffer path = {0};
    buffer_printf(&path, "%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/", name);
    enum status status;
    if (path.failed) {
        status = FAIL_NO_MEMORY(err);
    } else if (stall_is_folder(buffer_text(&path))) {
        status = FAIL(err, STATUS_INVALID,
                      "%s is a folder inside a folder; name the files with a glob such as "
                      "'data/*/*.csv'",
                      buffer_text(&path));
    } else {
        status = visit(context, buffer_text(&path), err);
    }
    buffer_fini(&path);
    return status;
}

static enum status visit_path(const char *path, path_visitor visit, void *context,
                              struct error *err)
{
    if (!stall_is_folder(path)) {
        return visit(context, path, err);
    }
    struct dirent **entries;
    stall_begin(path, STALL_FILE_SYSTEM);
    int count = scandir(path, &entries, paths_is_data_entry, paths_compare_entries);
    stall_end();
    if (count < 0) {
        return FAIL_ERRNO(err, STATUS_INVALID, "cannot list %s", path);
    }
    enum status status =
        count > 0 ? STATUS_OK : FAIL(err, STATUS_INVALID, "the folder %s has no files", path);
    for (int i = 0; i < count; i++) {
        if (status == STATUS_OK) {
            status = visit_entry(path, entries[i]->d_name, visit, context, err);
        }
        free(entries[i]);
    }
    free(entries);
    return status;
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
    struct stat info;
    if (strpbrk(pattern, "*?[") == NULL || !source_is_file(pattern) ||
        stall_stat(pattern, &info) == 0) {
        return visit_path(pattern, visit, context, err);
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
        status = visit_path(matches.gl_pathv[i], visit, context, err);
    }
    globfree(&matches);
    return status;
}
