#include "trainer/data/input/watched_files.h"

#include "trainer/data/input/stall.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

struct walk {
    path_visitor visit;
    void *context;
    char path[PATH_MAX];
    struct error unlisted; /* Of the last folder that could not be listed, if any. */
};

enum status watched_files_root(const char *pattern, struct buffer *root, struct error *err)
{
    size_t size = strlen(pattern);
    const char *rest = pattern;
    for (size_t end = 0; end <= size; end++) {
        if (end == size || pattern[end] == '/') {
            buffer_clear(root);
            buffer_printf(root, "%.*s/", (int)end, pattern);
            rest = stall_is_folder(buffer_text(root)) ? pattern + end + 1 : rest;
        }
    }
    size_t literal = (size_t)(rest - pattern);
    buffer_clear(root);
    buffer_printf(root, "%.*s%s", (int)literal, pattern,
                  literal > size && pattern[size - 1] != '/' ? "/" : "");
    if (literal <= size && strcspn(rest, "*?[") >= strcspn(rest, "/")) {
        return FAIL(err, STATUS_INVALID, "data.watch: %.*s is not a folder",
                    (int)(literal + strcspn(rest, "/")), pattern);
    }
    return root->failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

/* The endings are those that copying tools and editors give a file while they write it. */
static int is_final_name(const struct dirent *entry)
{
    static const char *const endings[] = {".tmp",      ".temp",       ".part",       ".partial",
                                          ".filepart", ".crdownload", ".inprogress", "._COPYING_",
                                          ".swp",      ".gstmp",      "~",           "lost+found"};
    size_t size = strlen(entry->d_name);
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        size_t ending = strlen(endings[i]);
        if (size >= ending && strcasecmp(entry->d_name + size - ending, endings[i]) == 0) {
            return false;
        }
    }
    return paths_is_data_entry(entry);
}

static enum status walk_folder(struct walk *walk, size_t size, const char *glob, struct error *err);

/* `glob` is what the names below the entry must match; "" for anything. */
/* NOLINTNEXTLINE(misc-no-recursion): PATH_MAX bounds the depth. */
static enum status walk_entry(struct walk *walk, size_t size, const struct dirent *entry,
                              const char *glob, struct error *err)
{
    size += (size_t)snprintf(walk->path + size, sizeof walk->path - size, "%s", entry->d_name);
    if (size + 1 >= sizeof walk->path) {
        error_set(&walk->unlisted, "the path %.200s... is too long", walk->path);
        return STATUS_OK;
    }
    struct stat info;
    bool is_real_folder = entry->d_type == DT_DIR;
    if (entry->d_type == DT_UNKNOWN) {
        stall_begin(walk->path, STALL_FILE_SYSTEM);
        is_real_folder = lstat(walk->path, &info) == 0 && S_ISDIR(info.st_mode);
        stall_end();
    }
    /* A link such as `latest` would show a folder's files under a second name. */
    if (is_real_folder) {
        memcpy(walk->path + size, "/", 2);
        return walk_folder(walk, size + 1, glob, err);
    }
    bool is_file =
        entry->d_type == DT_REG || (stall_stat(walk->path, &info) == 0 && S_ISREG(info.st_mode));
    return is_file && glob[0] == '\0' ? walk->visit(walk->context, walk->path, err) : STATUS_OK;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static enum status walk_folder(struct walk *walk, size_t size, const char *glob, struct error *err)
{
    char wanted[NAME_MAX + 1];
    size_t wanted_bytes = strcspn(glob, "/");
    snprintf(wanted, sizeof wanted, "%.*s", (int)wanted_bytes, glob);
    glob += wanted_bytes + strspn(glob + wanted_bytes, "/");

    const char *folder = size == 0 ? "." : walk->path;
    struct dirent **entries;
    stall_begin(folder, STALL_FILE_SYSTEM);
    int count = scandir(folder, &entries, is_final_name, paths_compare_entries);
    stall_end();
    if (count < 0) {
        if (errno != ENOENT) {
            error_set_errno(&walk->unlisted, "cannot list %s", folder);
        }
        return STATUS_OK;
    }
    enum status status = STATUS_OK;
    for (int i = 0; i < count; i++) {
        if (status == STATUS_OK &&
            (wanted_bytes == 0 || fnmatch(wanted, entries[i]->d_name, 0) == 0)) {
            status = walk_entry(walk, size, entries[i], glob, err);
        }
        free(entries[i]);
    }
    free((void *)entries);
    return status;
}

enum status watched_files_visit(const char *pattern, path_visitor visit, void *context,
                                struct error *err)
{
    struct walk walk = {.visit = visit, .context = context};
    struct buffer root = {0};
    enum status status = watched_files_root(pattern, &root, err);
    if (status == STATUS_OK) {
        snprintf(walk.path, sizeof walk.path, "%s", buffer_text(&root));
        status = walk_folder(&walk, root.size, pattern + MIN_OF(root.size, strlen(pattern)), err);
    }
    buffer_fini(&root);
    return status == STATUS_OK && walk.unlisted.message[0] != '\0'
               ? FAIL(err, STATUS_IO, "%s", walk.unlisted.message)
               : status;
}
