#include "trainer/data/row_index.h"

#include "common/base/cpu.h"
#include "common/base/hash.h"
#include "trainer/data/format/file_format.h"
#include "trainer/data/input/stall.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    BLOCKS_MAX = 1 << 18, /* In all files; past that, blocks grow. */
    FILE_BLOCKS_MIN = 16,
    COPY_BYTES = 64 << 10
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* For `latest`, and all `users`. */
static pthread_mutex_t copy_lock = PTHREAD_MUTEX_INITIALIZER;
static struct row_index *latest;

/* A pass over either the streams or the other files. */
struct pass {
    const struct dataset *dataset;
    struct row_index *index;
    const atomic_bool *stop;
    bool takes_streams;
    size_t file_threads; /* The cores that there are for each file. */
    atomic_size_t next_file;
    _Atomic(uint64_t) stream_rows;
    atomic_size_t failed_file; /* The first; SIZE_MAX if there is none. */
    enum status status;        /* Both are under the lock. */
    struct error error;
};

bool row_index_is_possible(const struct dataset *dataset)
{
    bool is_possible = !dataset->job->data.watch && dataset->job->data.pipe_command == NULL;
    for (size_t i = 0; i < dataset->file_count; i++) {
        is_possible &= source_is_file(dataset->files[i].path);
    }
    return is_possible;
}

/* Of all that decides which records the files have. */
static uint64_t key_of(const struct dataset *dataset)
{
    const struct job_data *data = &dataset->job->data;
    uint64_t key = hash_name(data->encoding == NULL ? "" : data->encoding);
    for (size_t i = 0; i < dataset->file_count; i++) {
        const struct data_file *file = &dataset->files[i];
        const struct layout *layout = file->layout;
        uint64_t facts[] = {hash_name(file->path),
                            file->digest,
                            file->time_ns,
                            data->format,
                            data->escape,
                            layout->first_line,
                            layout->has_header,
                            layout->with_labels,
                            (uint8_t)layout->delimiter,
                            layout->dialect.delimiter.size,
                            layout->block_starts == NULL ? 0 : layout->input_count};
        key = hash_bytes(facts, sizeof facts, key);
    }
    return key;
}

static enum status count_blocks(struct pass *pass, size_t number, struct row_file *rows,
                                struct error *err)
{
    const struct data_file *file = &pass->dataset->files[number];
    struct file_index *index = &pass->index->files[number];
    enum status status = STATUS_OK;
    while (status == STATUS_OK && pass->stream_rows <= STREAM_ROWS_COUNTED_MAX &&
           number < pass->failed_file) {
        if (*pass->stop) {
            return FAIL(err, STATUS_CANCELLED, "interrupted while reading %s", file->path);
        }
        uint64_t before = index->rows;
        status = file_index_count_block(index, rows, file->is_stream, err);
        if (file->is_stream) {
            pass->stream_rows += index->rows - before;
        }
    }
    return status == STATUS_END ? STATUS_OK : status;
}

static enum status count_file(struct pass *pass, size_t number, struct row_file *rows,
                              struct error *err)
{
    const struct data_file *file = &pass->dataset->files[number];
    struct file_index *index = &pass->index->files[number];
    const struct layout *layout = file->layout;
    if (layout->block_starts != NULL) {
        index->rows = layout->block_starts[layout->block_count];
        index->plain_bytes = index->rows * layout_place_count(layout) * sizeof(uint64_t);
        return STATUS_OK;
    }
    index->checksum.file = file->first_block;
    struct source_name name = {pass->dataset->job, file->path, file->size, pass->stop,
                               file_format_is_typed(layout->format) ? NULL : &index->checksum};
    TRY(row_file_open(rows, &name, layout, err));
    TRY(row_file_seek(rows, 0, err));
    index->is_converted = !file->is_stream && records_are_converted(&rows->records);
    size_t blocks_max = round_up(BLOCKS_MAX / pass->dataset->file_count + 1, FILE_BLOCKS_MIN);
    file_index_start(index, blocks_max);
    enum status status = file->is_stream
                             ? STATUS_AGAIN
                             : file_index_count_chunks(index, rows, pass->file_threads, err);
    if (status == STATUS_AGAIN) {
        file_index_start(index, blocks_max);
        status = count_blocks(pass, number, rows, err);
    }
    return index->starts.failed ? FAIL_NO_MEMORY(err) : status;
}

static void *count_files(void *argument)
{
    struct pass *pass = argument;
    struct row_file rows = {0};
    for (size_t i; (i = pass->next_file++) < MIN_OF(pass->dataset->file_count, pass->failed_file) &&
                   pass->stream_rows <= STREAM_ROWS_COUNTED_MAX;) {
        struct error err;
        enum status status = pass->dataset->files[i].is_stream == pass->takes_streams
                                 ? count_file(pass, i, &rows, &err)
                                 : STATUS_OK;
        pthread_mutex_lock(&lock);
        if (status != STATUS_OK && i < pass->failed_file) {
            pass->failed_file = i;
            pass->status = status;
            pass->error = err;
        }
        pthread_mutex_unlock(&lock);
    }
    row_file_fini(&rows);
    return NULL;
}

static enum status run_pass(struct pass *pass, bool takes_streams, struct error *err)
{
    size_t count = 0;
    for (size_t i = 0; i < pass->dataset->file_count; i++) {
        count += pass->dataset->files[i].is_stream == takes_streams;
    }
    size_t cores = cpu_count();
    pass->takes_streams = takes_streams;
    pass->file_threads = cores / MAX_OF(count, 1);
    pass->next_file = 0;
    TRY(stall_run_threads(MIN_OF(count, cores), count_files, pass, pass->stop, err));
    if (pass->status != STATUS_OK) {
        *err = pass->error;
    }
    return pass->status;
}

static enum status build(struct row_index *index, const struct dataset *dataset,
                         const atomic_bool *stop, struct error *err)
{
    index->files = memory_aligned(dataset->file_count, sizeof *index->files);
    if (index->files == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    index->file_count = dataset->file_count;
    struct pass pass = {.dataset = dataset, .index = index, .stop = stop, .failed_file = SIZE_MAX};
    TRY(run_pass(&pass, true, err));
    index->is_complete = pass.stream_rows <= STREAM_ROWS_COUNTED_MAX;
    return index->is_complete ? run_pass(&pass, false, err) : STATUS_OK;
}

enum status row_index_get(const struct dataset *dataset, const atomic_bool *stop,
                          struct row_index **out, struct error *err)
{
    uint64_t key = key_of(dataset);
    pthread_mutex_lock(&lock);
    *out = latest != NULL && latest->key == key ? latest : NULL;
    if (*out != NULL) {
        latest->users++;
    }
    pthread_mutex_unlock(&lock);
    if (*out != NULL) {
        return STATUS_OK;
    }
    struct row_index *index = malloc(sizeof *index);
    if (index == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    *index = (struct row_index){.copy = -1, .key = key, .users = 1};
    enum status status = build(index, dataset, stop, err);
    if (status != STATUS_OK) {
        row_index_release(index);
        return status;
    }
    index->users++;
    pthread_mutex_lock(&lock);
    struct row_index *earlier = latest;
    *out = latest = index;
    pthread_mutex_unlock(&lock);
    row_index_release(earlier);
    return STATUS_OK;
}

void row_index_release(struct row_index *index)
{
    pthread_mutex_lock(&lock);
    bool is_unused = index != NULL && --index->users == 0;
    pthread_mutex_unlock(&lock);
    if (!is_unused) {
        return;
    }
    for (size_t i = 0; i < index->file_count; i++) {
        buffer_fini(&index->files[i].starts);
    }
    if (index->copy >= 0) {
        close(index->copy);
    }
    free(index->files);
    free(index);
}

static enum status fail_copy(const char *path, struct error *err)
{
    return FAIL_ERRNO(err, STATUS_IO,
                      "%s needs converting, and TMPDIR cannot take its copy; set TMPDIR to a "
                      "folder with room, or save the file as UTF-8 with LF or CRLF line ends",
                      path);
}

static enum status copy_file(struct encoding *text, const struct source_name *name, int *fd,
                             uint64_t *copy_offset, struct error *err)
{
    const char *folder = getenv("TMPDIR");
    if (*fd < 0 && (*fd = open(folder == NULL || *folder == '\0' ? "/tmp" : folder,
                               O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)) < 0) {
        return fail_copy(name->path, err);
    }
    TRY(encoding_open(text, name, err));
    *copy_offset = (uint64_t)lseek(*fd, 0, SEEK_CUR) - text->mark_bytes;
    for (size_t size = COPY_BYTES; size == COPY_BYTES;) {
        char data[COPY_BYTES];
        if (*name->stop) {
            return FAIL(err, STATUS_CANCELLED, "interrupted while reading %s", name->path);
        }
        TRY(encoding_read(text, data, sizeof data, &size, err));
        for (ssize_t done = 0, put; (size_t)done < size; done += put) {
            if ((put = write(*fd, data + done, size - (size_t)done)) < 0) {
                return fail_copy(name->path, err);
            }
        }
    }
    return STATUS_OK;
}

enum status row_index_copy_converted(struct row_index *index, const struct dataset *dataset,
                                     const atomic_bool *stop, struct error *err)
{
    struct encoding text = {0};
    int fd = -1;
    enum status status = STATUS_OK;
    pthread_mutex_lock(&copy_lock);
    for (size_t i = 0; index->copy < 0 && i < index->file_count && status == STATUS_OK; i++) {
        const struct data_file *file = &dataset->files[i];
        struct data_checksum checksum = index->files[i].checksum;
        struct source_name name = {dataset->job, file->path, file->size, stop, &checksum};
        if (index->files[i].is_converted) {
            status = copy_file(&text, &name, &fd, &index->files[i].copy_offset, err);
        }
    }
    if (fd >= 0 && status == STATUS_OK) {
        index->copy = fd;
    } else if (fd >= 0) {
        close(fd);
    }
    pthread_mutex_unlock(&copy_lock);
    encoding_fini(&text);
    return status;
}

enum status row_index_count(const struct dataset *dataset, const atomic_bool *stop, uint64_t *rows,
                            struct error *err)
{
    *rows = 0;
    if (!row_index_is_possible(dataset)) {
        return STATUS_OK;
    }
    struct row_index *index;
    TRY(row_index_get(dataset, stop, &index, err));
    *rows = index->is_complete ? 0 : STREAM_ROWS_COUNTED_MAX;
    for (size_t i = 0; index->is_complete && i < index->file_count; i++) {
        *rows += dataset_rows_in_part(dataset, i, 0, index->files[i].rows);
    }
    row_index_release(index);
    return STATUS_OK;
}
