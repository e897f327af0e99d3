#include "trainer/exchange/output_guard.h"

#include "common/base/file.h"
#include "common/base/text.h"
#include "common/checkpoint/layout.h"

#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* By the first bytes of a manifest, of a full file of rows, or of an increment. */
static bool is_checkpoint_file(const char *path)
{
    static const char *const magics[] = {"SHERDCKP", "SHERDROW", "SHERDINC"};
    struct stat info;
    char start[8] = "";
    bool is_read = stat(path, &info) == 0 && S_ISREG(info.st_mode) &&
                   file_read_start(path, start, sizeof start, &(size_t){0});
    for (size_t i = 0; is_read && i < COUNT_OF(magics); i++) {
        if (memcmp(start, magics[i], sizeof start) == 0) {
            return true;
        }
    }
    return false;
}

/* In a folder that is named for a step, a manifest counts even if it is damaged or unreadable. */
static bool has_manifest(const char *parent, const char *name)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s/" MANIFEST_NAME, parent, name);
    return is_step_name(name, &(uint64_t){0}) ? access(path, F_OK) == 0 : is_checkpoint_file(path);
}

static bool is_directory_of_checkpoints(const char *path)
{
    DIR *folder = opendir(path[0] == '\0' ? "/" : path);
    if (folder == NULL) {
        return false;
    }
    bool found = false;
    for (const struct dirent *entry; !found && (entry = readdir(folder)) != NULL;) {
        const char *name = entry->d_name;
        found =
            is_lock_name(name) || (is_step_name(name, &(uint64_t){0}) && has_manifest(path, name));
    }
    closedir(folder);
    return found;
}

static bool is_reserved(const char *name)
{
    return is_step_name(name, &(uint64_t){0}) || is_lock_name(name) ||
           strcmp(name, PREVIOUS_NAME) == 0 || strcmp(name, REPLACING_NAME) == 0 ||
           strcmp(name, VANISHED_NAME) == 0;
}

/* A step has no manifest while it is being saved, and no folder before that. */
static bool belongs_to_checkpoints(const char *path)
{
    const char *name = strrchr(path, '/') + 1;
    char folder[PATH_MAX]; /* The root is "". */
    text_copy(folder, (size_t)(name - path), path);
    return has_manifest(folder, name) || (is_reserved(name) && is_directory_of_checkpoints(folder));
}

enum status output_guard(const char *path, struct error *err)
{
    char at[PATH_MAX];
    /* What does not resolve is a pipe, or cannot be written, which the writer reports. */
    if (!path_resolve(NULL, path, at)) {
        return STATUS_OK;
    }
    if (is_checkpoint_file(at)) {
        return FAIL(err, STATUS_INVALID, "%s is a file of a checkpoint; name another --output",
                    path);
    }
    for (; at[0] != '\0'; *strrchr(at, '/') = '\0') {
        if (belongs_to_checkpoints(at)) {
            return FAIL(err, STATUS_INVALID,
                        "cannot write %s: %s is reserved for a checkpoint; name another --output",
                        path, at);
        }
    }
    return STATUS_OK;
}
