#include "common/base/sandbox.h"

#include "common/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

bool sandbox_is_service(void)
{
    return getenv("SHERD_SERVICE") != NULL;
}

/* PrivateTmp= mounts a folder whose name has this mark, and deletes it when the unit stops. */
static bool is_in_private_tmp(const char *path)
{
    struct statx info;
    if (statx(AT_FDCWD, path, 0, STATX_MNT_ID, &info) != 0) {
        return false;
    }
    FILE *mounts = fopen("/proc/self/mountinfo", "re");
    if (mounts == NULL) {
        return false;
    }
    bool is_private = false;
    for (char line[PATH_MAX]; !is_private && fgets(line, sizeof line, mounts) != NULL;) {
        is_private = strtoull(line, NULL, 10) == info.stx_mnt_id &&
                     strstr(line, "/systemd-private-") != NULL;
    }
    fclose(mounts);
    return is_private;
}

enum status sandbox_check_output(const char *setting, const char *folder, struct error *err)
{
    char nearest[PATH_MAX];
    if (!path_resolve(NULL, folder, nearest)) {
        return FAIL_ERRNO(err, STATUS_INVALID, "%s: cannot use %s", setting, folder);
    }
    while (access(nearest, F_OK) != 0 && errno == ENOENT) {
        char *slash = strrchr(nearest, '/');
        slash[slash == nearest] = '\0';
    }
    if (access(nearest, W_OK | X_OK) != 0) {
        /* access blames the permissions first, though mending them would not help. */
        int cause = errno;
        struct statvfs mount;
        errno = statvfs(nearest, &mount) == 0 && (mount.f_flag & ST_RDONLY) != 0 ? EROFS : cause;
        return FAIL_ERRNO(err, STATUS_INVALID, "%s: cannot write in %s", setting, folder);
    }
    if (!path_is_folder(nearest)) {
        return FAIL(err, STATUS_INVALID, "%s: %s is not a folder", setting, nearest);
    }
    if (is_in_private_tmp(nearest)) {
        return FAIL(err, STATUS_INVALID, "%s: %s would be deleted when the unit stops", setting,
                    folder);
    }
    return STATUS_OK;
}

/* It goes by the text, since the failure may be that of a data.pipe_command or of a server. */
static const char *remedy_for(const char *message)
{
    if (strstr(message, strerror(EROFS)) != NULL) {
        return "A unit of sherd can write only under /var/lib/sherd, and a relative path in a "
               "settings file starts from that file's folder. Give an absolute path there, or "
               "add ReadWritePaths=FOLDER with `systemctl edit`";
    }
    if (strstr(message, "/tmp") != NULL && is_in_private_tmp("/tmp")) {
        return "The unit has an empty /tmp and /var/tmp of its own (PrivateTmp=), so use another "
               "folder, such as one under /srv for data or /var/lib/sherd for output";
    }
    if (strstr(message, strerror(EACCES)) != NULL) {
        return "The unit runs as the user sherd, who needs access to that path and to the folders "
               "above it; pserver.service also hides /home (ProtectHome=)";
    }
    return NULL;
}

void sandbox_explain(struct error *err)
{
    const char *remedy = sandbox_is_service() ? remedy_for(err->message) : NULL;
    if (remedy != NULL) {
        error_set(err, "%s. %s", err->message, remedy);
    }
}
