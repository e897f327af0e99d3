#include "common/checkpoint/vanished.h"

#include "common/checkpoint/layout.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum status vanished_read(const struct folder *dir, struct vanished *mark, struct error *err)
{
    *mark = (struct vanished){0};
    int fd;
    enum status status = folder_open_file(dir, VANISHED_NAME, O_RDONLY, &fd, err);
    if (status != STATUS_OK) {
        return status == STATUS_END ? STATUS_OK : status;
    }
    size_t size;
    if (!file_read_some(fd, mark, sizeof *mark, &size)) {
        status = FAIL_ERRNO(err, STATUS_IO, "cannot read %s/" VANISHED_NAME, dir->path);
    }
    close(fd);
    mark->step = MAX_OF(mark->step, 1); /* A mark that a crash has left empty counts too. */
    return status;
}

enum status vanished_write(const struct folder *dir, struct vanished mark, struct error *err)
{
    int fd;
    TRY(folder_open_file(dir, VANISHED_NAME, O_WRONLY | O_CREAT, &fd, err));
    bool is_written = file_write_all(fd, &mark, sizeof mark);
    if (!file_sync_close(fd) || !is_written) {
        return FAIL_ERRNO(err, STATUS_IO, "cannot write %s/" VANISHED_NAME, dir->path);
    }
    return folder_sync(dir, err);
}

enum status vanished_clear(const struct folder *dir, struct error *err)
{
    if (faccessat(dir->fd, VANISHED_NAME, F_OK, 0) != 0) {
        return STATUS_OK;
    }
    /* Another server on the same disk may be first. */
    if (unlinkat(dir->fd, VANISHED_NAME, 0) != 0 && errno != ENOENT) {
        return FAIL_ERRNO(err, STATUS_IO, "cannot remove %s/" VANISHED_NAME, dir->path);
    }
    return folder_sync(dir, err);
}
