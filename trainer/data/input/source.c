#include "trainer/data/input/source.h"

#include "trainer/data/input/pipe_command.h"
#include "trainer/data/input/stall.h"

#include <errno.h>
#include <fcntl.h>
#include <isa-l/crc64.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    CHECKSUM_BLOCK_BYTES = 128 << 10,
    STOP_CHECK_MS = 50,
    EXIT_CHECK_MS = 1
};

/* A process has one standard input, and cannot rewind it. So what the looks at its start have taken
 * is kept here for the real read. */
static struct buffer stdin_start;
static bool stdin_is_spent;

bool source_is_file(const char *path)
{
    return strstr(path, "://") == NULL && strcmp(path, SOURCE_STDIN) != 0;
}

bool source_is_as_listed(const char *path, uint64_t size)
{
    struct stat info;
    return stall_stat(path, &info) == 0 ? (uint64_t)info.st_size == size
                                        : errno != ENOENT && errno != ENOTDIR && errno != ESTALE;
}

enum status source_open_regular(const char *path, int *fd, uint64_t *size, struct error *err)
{
    struct stat info;
    if (stall_stat(path, &info) != 0) {
        return FAIL_ERRNO(err, STATUS_INVALID, "cannot open %s", path);
    }
    if (!S_ISREG(info.st_mode)) {
        return FAIL(err, STATUS_INVALID,
                    "%s is not a regular file; to read a pipe, make it the standard input and "
                    "give the path -",
                    path);
    }
    /* Without O_NONBLOCK, a FIFO put there since the check would wait for a writer. */
    stall_begin(path, STALL_FILE_SYSTEM);
    *fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    stall_end();
    if (*fd < 0) {
        bool exhausted = errno == EMFILE || errno == ENFILE || errno == ENOMEM;
        return FAIL_ERRNO(err, exhausted ? STATUS_IO : STATUS_INVALID, "cannot open %s", path);
    }
    *size = (uint64_t)info.st_size;
    return STATUS_OK;
}

enum status source_time(const char *path, int fd, uint64_t *time_ns, struct error *err)
{
    struct stat info;
    stall_begin(path, STALL_FILE_SYSTEM);
    int result = fstat(fd, &info);
    stall_end();
    if (result != 0) {
        return FAIL_ERRNO(err, STATUS_IO, "cannot read %s", path);
    }
    *time_ns = (uint64_t)info.st_mtim.tv_sec * 1000000000 + (uint64_t)info.st_mtim.tv_nsec;
    return STATUS_OK;
}

enum status source_read_at(const char *path, int fd, uint64_t offset, void *data, size_t capacity,
                           size_t *size, struct error *err)
{
    stall_begin(path, STALL_FILE_SYSTEM);
    ssize_t got = pread(fd, data, capacity, (off_t)offset);
    stall_end();
    *size = (size_t)MAX_OF(got, 0);
    return got < 0 ? FAIL_ERRNO(err, STATUS_IO, "cannot read %s", path) : STATUS_OK;
}

static enum status check_stop(const struct source_name *name, struct error *err)
{
    const atomic_bool *stop = name->stop;
    if (stop == NULL ? stall_is_signalled() : atomic_load(stop)) {
        return FAIL(err, STATUS_CANCELLED, "interrupted while reading %s", name->path);
    }
    return STATUS_OK;
}

/* Takes in the bytes at `offset`, as far as they are new to it. */
static void extend_checksum(struct data_checksum *checksum, uint64_t offset, const void *data,
                            size_t size)
{
    if (offset + size > checksum->bytes) {
        size_t known = checksum->bytes - offset;
        checksum->crc = crc64_ecma_refl(checksum->crc, (const uint8_t *)data + known, size - known);
        checksum->bytes = offset + size;
    }
}

/* Extends a checksum to the file's first `bytes`, or to its end if that comes first. */
static enum status read_checksum(const struct source_name *name, int fd, uint64_t bytes,
                                 struct data_checksum *checksum, struct error *err)
{
    for (size_t got = 1; got > 0 && checksum->bytes < bytes;) {
        char block[CHECKSUM_BLOCK_BYTES];
        TRY(check_stop(name, err));
        TRY(source_read_at(name->path, fd, checksum->bytes, block,
                           MIN_OF(sizeof block, bytes - checksum->bytes), &got, err));
        extend_checksum(checksum, checksum->bytes, block, got);
    }
    return STATUS_OK;
}

/* The time is taken first, so that an edit during any later read changes it. */
static enum status verify(const struct source_name *name, int fd, bool *is_same, struct error *err)
{
    struct data_checksum *known = name->checksum;
    struct data_checksum now = {.file = known->file};
    TRY(source_time(name->path, fd, &now.time_ns, err));
    *is_same = now.time_ns == known->time_ns;
    if (!*is_same) {
        TRY(read_checksum(name, fd, known->bytes, &now, err));
        *is_same = now.bytes == known->bytes && now.crc == known->crc;
    }
    if (*is_same) {
        known->time_ns = now.time_ns;
    }
    return STATUS_OK;
}

enum status source_verify(const struct source_name *name, bool *is_same, struct error *err)
{
    int fd;
    uint64_t size;
    TRY(source_open_regular(name->path, &fd, &size, err));
    enum status status = verify(name, fd, is_same, err);
    close(fd);
    return status;
}

enum status source_extend_checksum(const struct source_name *name, uint64_t bytes,
                                   struct data_checksum *checksum, struct error *err)
{
    int fd;
    uint64_t size;
    TRY(source_open_regular(name->path, &fd, &size, err));
    enum status status = read_checksum(name, fd, bytes, checksum, err);
    close(fd);
    return status;
}

enum status source_fail_changed(const char *path, struct error *err)
{
    return FAIL(err, STATUS_INVALID, "%s has changed since it was listed", path);
}

static enum status open_stdin(struct source *source, struct error *err)
{
    if (source->name.job->data.pipe_command != NULL) {
        return FAIL(err, STATUS_INVALID,
                    "data.pipe_command does not apply to standard input; put the command in the "
                    "pipeline, and add --set data.pipe_command=null");
    }
    if (stdin_is_spent) {
        return FAIL(err, STATUS_IO,
                    "standard input cannot be read a second time; feed it again, with --resume to "
                    "go on from the last checkpoint");
    }
    stdin_is_spent = source->name.stop != NULL;
    source->is_stdin = true;
    source->fd = STDIN_FILENO;
    return STATUS_OK;
}

static enum status open_file(struct source *source, bool is_piped, struct error *err)
{
    const struct source_name *name = &source->name;
    uint64_t size;
    TRY(source_open_regular(name->path, &source->fd, &size, err));
    bool is_same = size == name->size;
    if (is_same && name->checksum != NULL) {
        TRY(verify(name, source->fd, &is_same, err));
    }
    if (!is_same) {
        return source_fail_changed(source->name.path, err);
    }
    /* What a command reads of the file cannot be seen from here, so all of it counts. */
    if (is_piped && name->checksum != NULL) {
        return read_checksum(name, source->fd, size, name->checksum, err);
    }
    return STATUS_OK;
}

enum status source_open(struct source *source, const struct source_name *name, struct error *err)
{
    *source = (struct source){.name = *name, .fd = -1};
    if (strcmp(name->path, SOURCE_STDIN) == 0) {
        return open_stdin(source, err);
    }
    bool is_piped = name->job->data.pipe_command != NULL;
    if (source_is_file(name->path)) {
        TRY(open_file(source, is_piped, err));
    } else if (!is_piped) {
        return FAIL(err, STATUS_INVALID,
                    "%s is not a local file; set data.pipe_command to a command that prints "
                    "\"$SHERD_FILE\"",
                    name->path);
    }
    source->is_file = !is_piped;
    if (!is_piped) {
        return STATUS_OK;
    }
    int file = source->fd;
    source->fd = -1;
    enum status status =
        command_start(name->job, name->path, file, &source->command, &source->fd, err);
    if (file >= 0) {
        close(file);
    }
    return status;
}

void source_close(struct source *source)
{
    if (source->command > 0) {
        command_stop(source->command);
    }
    if (source->fd >= 0 && !source->is_stdin) {
        close(source->fd);
    }
    *source = (struct source){.fd = -1};
}

/* STATUS_OK if `fd` can be read, STATUS_AGAIN if not yet. With an `fd` of -1 it only pauses. */
static enum status pause_for(const struct source *source, int fd, int timeout_ms, struct error *err)
{
    int ready = poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, timeout_ms);
    if (ready < 0 && errno != EINTR) {
        return FAIL_ERRNO(err, STATUS_IO, "cannot read %s", source->name.path);
    }
    TRY(check_stop(&source->name, err));
    return ready > 0 ? STATUS_OK : STATUS_AGAIN;
}

/* The end of the bytes is the end of the data only if nothing went wrong. */
static enum status check_end(const struct source *source, struct error *err)
{
    if (source->is_file && source->bytes_read != source->name.size) {
        return source_fail_changed(source->name.path, err);
    }
    enum status status = source->command > 0 ? STATUS_AGAIN : STATUS_OK;
    stall_begin(source->name.path, STALL_COMMAND);
    while (status == STATUS_AGAIN) {
        status = command_result(source->command, source->name.path, err);
        status = status == STATUS_AGAIN ? pause_for(source, -1, EXIT_CHECK_MS, err) : status;
    }
    stall_end();
    return status;
}

static enum status await_bytes(const struct source *source, struct error *err)
{
    enum status status = STATUS_AGAIN;
    stall_begin(source->name.path, source->is_stdin ? STALL_STREAM : STALL_COMMAND);
    while (status == STATUS_AGAIN) {
        status = pause_for(source, source->fd, STOP_CHECK_MS, err);
    }
    stall_end();
    return status;
}

/* `*size` is 0 at the end. STATUS_AGAIN if there is nothing yet. */
static enum status read_some(struct source *source, char *data, size_t capacity, size_t *size,
                             struct error *err)
{
    if (source->is_stdin && source->bytes_read < stdin_start.size) {
        *size = MIN_OF(capacity, stdin_start.size - source->bytes_read);
        memcpy(data, stdin_start.data + source->bytes_read, *size);
        return STATUS_OK;
    }
    if (!source->is_file) {
        TRY(await_bytes(source, err));
    }
    /* Standard input may be a file too. */
    stall_begin(source->name.path, STALL_FILE_SYSTEM);
    ssize_t got = read(source->fd, data, capacity);
    stall_end();
    if (got < 0) {
        return errno == EINTR || errno == EAGAIN
                   ? STATUS_AGAIN
                   : FAIL_ERRNO(err, STATUS_IO, "cannot read %s", source->name.path);
    }
    *size = (size_t)got;
    if (source->is_file && source->name.checksum != NULL) {
        extend_checksum(source->name.checksum, source->bytes_read, data, *size);
    }
    if (source->is_stdin && source->name.stop == NULL) {
        buffer_append(&stdin_start, data, *size);
        return stdin_start.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
    }
    return STATUS_OK;
}

enum status source_read(struct source *source, void *data, size_t capacity, size_t *size,
                        struct error *err)
{
    for (*size = 0; *size < capacity;) {
        size_t got = 0;
        enum status status = read_some(source, (char *)data + *size, capacity - *size, &got, err);
        if (status == STATUS_AGAIN) {
            continue;
        }
        TRY(status);
        if (got == 0) {
            return check_end(source, err);
        }
        *size += got;
        source->bytes_read += got;
    }
    return STATUS_OK;
}
