#include "trainer/data/format/columnar.h"

#include "trainer/data/arrow/load.h"
#include "trainer/data/arrow/rows.h"
#include "trainer/data/input/stall.h"
#include "trainer/data/parse/packed_row.h"

#include <inttypes.h>
#include <isa-l/crc64.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

struct columnar {
    const struct source_name *name;
    int fd;
    uint64_t time_ns;
    uint64_t read_end; /* Of the last read. */
    /* Why a read of the file failed. Arrow only learns that it did. */
    enum status read_status;
    struct error read_error;

    const struct arrow_ops *ops;
    enum arrow_container container;
    struct arrow_file *arrow;
    struct ArrowSchema schema;
    size_t block_count;

    struct buffer leaves; /* Of struct arrow_leaf: those that the layout uses. */
    struct arrow_rows rows;
    size_t block;
    uint64_t row; /* How many of the file's lie before the next. */
};

static const struct {
    const char *magic, *extension;
} containers[] = {
    [CONTAINER_PARQUET] = {"PAR1\x15", ".parquet"},
    [CONTAINER_IPC_FILE] = {"ARROW1", ".feather"},
    [CONTAINER_IPC_STREAM] = {"\xff\xff\xff\xff", ".arrows"},
};

static bool find_by_magic(struct bytes head, enum arrow_container *container)
{
    for (size_t i = 0; i < COUNT_OF(containers); i++) {
        size_t size = strlen(containers[i].magic);
        if (head.size >= size && memcmp(head.data, containers[i].magic, size) == 0) {
            *container = (enum arrow_container)i;
            return true;
        }
    }
    return false;
}

/* A file whose first bytes are lost is still claimed, and then reported as damaged. */
static bool find_container(const struct source_name *name, struct bytes head,
                           enum arrow_container *container)
{
    if (find_by_magic(head, container)) {
        return true;
    }
    const char *extension = strrchr(name->path, '.');
    for (size_t i = 0; extension != NULL && i < COUNT_OF(containers); i++) {
        if (strcasecmp(extension, containers[i].extension) == 0) {
            *container = (enum arrow_container)i;
            return true;
        }
    }
    uint64_t format = name->job->data.format;
    bool is_arrow = extension != NULL && strcasecmp(extension, ".arrow") == 0;
    *container = is_arrow || format == FORMAT_ARROW ? CONTAINER_IPC_FILE : CONTAINER_PARQUET;
    return is_arrow || (head.size > 0 && (format == FORMAT_PARQUET || format == FORMAT_ARROW));
}

static bool claims(const struct source_name *name, struct bytes head)
{
    enum arrow_container container;
    return find_container(name, head, &container);
}

static enum status read_fully(const struct columnar *file, uint64_t offset, char *data, size_t size,
                              struct error *err)
{
    const struct source_name *name = file->name;
    for (size_t done = 0, got; done < size; done += got) {
        if (name->stop == NULL ? stall_is_signalled() : atomic_load(name->stop)) {
            return FAIL(err, STATUS_CANCELLED, "interrupted while reading %s", name->path);
        }
        TRY(source_read_at(name->path, file->fd, offset + done, data + done, size - done, &got,
                           err));
        if (got == 0) {
            return source_fail_changed(file->name->path, err);
        }
    }
    return STATUS_OK;
}

static bool read_at(void *context, uint64_t offset, void *data, size_t size)
{
    struct columnar *file = context;
    if (file->read_status == STATUS_OK) {
        file->read_status = read_fully(file, offset, data, size, &file->read_error);
    }
    file->read_end = offset + size;
    return file->read_status == STATUS_OK;
}

/* For the result of a call into Arrow. */
static enum status explain(const struct columnar *file, enum status status, struct error *err)
{
    if (status == STATUS_OK) {
        return status;
    }
    if (file->read_status != STATUS_OK) {
        *err = file->read_error;
        return file->read_status;
    }
    struct error cause = *err;
    cause.message[strcspn(cause.message, "\n")] = '\0';
    return FAIL(err, STATUS_INVALID,
                "%s: the %s data is damaged or cut short (%.400s); copy the file again",
                file->name->path, file->container == CONTAINER_PARQUET ? "Parquet" : "Arrow",
                cause.message);
}

static enum status open_file(struct row_file *owner, struct error *err)
{
    struct columnar *file = owner->state = calloc(1, sizeof *file);
    if (file == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    const struct source_name *name = file->name = &owner->name;
    file->fd = -1;
    TRY(arrow_load(name->path, &file->ops, err));
    uint64_t size;
    TRY(source_open_regular(name->path, &file->fd, &size, err));
    TRY(source_time(name->path, file->fd, &file->time_ns, err));
    if (size != name->size) {
        return source_fail_changed(file->name->path, err);
    }
    char head[8];
    TRY(read_fully(file, 0, head, MIN_OF(size, sizeof head), err));
    find_container(name, (struct bytes){head, MIN_OF(size, sizeof head)}, &file->container);
    struct arrow_input input = {file->container, size, read_at, file};
    return explain(
        file, file->ops->open(&input, &file->arrow, &file->schema, &file->block_count, err), err);
}

static void close_file(struct row_file *owner)
{
    struct columnar *file = owner->state;
    if (file == NULL) {
        return;
    }
    arrow_rows_fini(&file->rows);
    ARROW_RELEASE(&file->schema);
    if (file->arrow != NULL) {
        file->ops->close(file->arrow);
    }
    if (file->fd >= 0) {
        close(file->fd);
    }
    buffer_fini(&file->leaves);
    free(file);
    owner->state = NULL;
}

static enum status count_rows(struct columnar *file, struct layout *layout, struct error *err)
{
    layout->has_rows = file->container == CONTAINER_IPC_STREAM;
    if (layout->has_rows) {
        return STATUS_OK;
    }
    uint64_t *starts = arena_alloc(&layout->arena, (file->block_count + 1) * sizeof *starts);
    if (starts == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = 0; i < file->block_count; i++) {
        uint64_t rows;
        TRY(explain(file, file->ops->count_rows(file->arrow, i, &rows, err), err));
        starts[i + 1] = starts[i] + rows;
        layout->has_rows |= rows > 0;
    }
    layout->block_starts = starts;
    layout->block_count = MAX_OF(file->block_count, 1);
    return STATUS_OK;
}

static enum status examine(struct row_file *owner, const struct layout_request *request,
                           struct layout *layout, struct error *err)
{
    layout->split = packed_row_split;
    TRY(count_rows(owner->state, layout, err));
    if (!layout->has_rows) {
        return STATUS_OK;
    }
    const struct columnar *file = owner->state;
    enum status status = arrow_rows_place(request, &file->schema, layout, err);
    if (status != STATUS_OK) {
        return FAIL_WRAP(err, status, "%s", file->name->path);
    }
    return arrow_rows_plan(request, layout, err);
}

static int compare_leaves(const void *a, const void *b)
{
    return ((const struct arrow_leaf *)a)->leaf - ((const struct arrow_leaf *)b)->leaf;
}

static enum status list_leaves(struct columnar *file, const struct layout *layout,
                               struct error *err)
{
    if (file->block_count != layout->block_count ||
        (file->container == CONTAINER_IPC_STREAM) != (layout->block_starts == NULL)) {
        return source_fail_changed(file->name->path, err);
    }
    enum status status = arrow_rows_bind(&file->rows, file->name->job, layout, &file->schema, err);
    if (status != STATUS_OK) {
        return FAIL_WRAP(err, status, "%s", file->name->path);
    }
    if (!buffer_reserve(&file->leaves, layout->named_count * sizeof(struct arrow_leaf))) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = 0; i < layout->named_count; i++) {
        if (file->rows.columns[i] != NULL) {
            buffer_append(&file->leaves, &file->rows.columns[i]->place, sizeof(struct arrow_leaf));
        }
    }
    qsort(file->leaves.data, file->leaves.size / sizeof(struct arrow_leaf),
          sizeof(struct arrow_leaf), compare_leaves);
    return STATUS_OK;
}

static enum status select_block(struct row_file *owner, size_t block,
                                struct arrow_selection *selection, struct error *err)
{
    struct columnar *file = owner->state;
    if (file->leaves.data == NULL) {
        TRY(list_leaves(file, owner->layout, err));
    }
    *selection = (struct arrow_selection){block, (const void *)file->leaves.data,
                                          file->leaves.size / sizeof(struct arrow_leaf)};
    return STATUS_OK;
}

static enum status seek(struct row_file *owner, size_t block, struct error *err)
{
    struct columnar *file = owner->state;
    const struct layout *layout = owner->layout;
    struct arrow_selection selection;
    TRY(select_block(owner, block, &selection, err));
    file->block = block;
    file->row = layout->block_starts == NULL ? 0 : layout->block_starts[block];
    struct ArrowArrayStream stream;
    TRY(explain(file, file->ops->read(file->arrow, &selection, &stream, err), err));
    return explain(file, arrow_rows_start(&file->rows, owner->name.job, layout, &stream, err), err);
}

static bool is_readable(struct columnar *file, struct arrow_leaf leaf)
{
    struct ArrowArrayStream stream;
    struct error ignored;
    if (file->ops->read(file->arrow, &(struct arrow_selection){file->block, &leaf, 1}, &stream,
                        &ignored) != STATUS_OK) {
        return false;
    }
    const uint64_t *starts = file->rows.layout->block_starts + file->block;
    uint64_t rows = 0;
    struct ArrowArray batch;
    int result;
    while ((result = stream.get_next(&stream, &batch)) == 0 && batch.release != NULL) {
        rows += (uint64_t)batch.length;
        ARROW_RELEASE(&batch);
    }
    ARROW_RELEASE(&stream);
    return result == 0 && rows == starts[1] - starts[0];
}

/* Arrow does not say which column it failed in, so each is read alone. */
static enum status fail_damaged(struct columnar *file, struct error *err)
{
    const struct layout *layout = file->rows.layout;
    struct arrow_rows whole = {0};
    struct error ignored;
    if (file->container == CONTAINER_PARQUET &&
        arrow_rows_bind(&whole, file->name->job, layout, &file->schema, &ignored) == STATUS_OK) {
        for (size_t i = 0; i < layout->named_count; i++) {
            if (whole.columns[i] != NULL && !is_readable(file, whole.columns[i]->place)) {
                error_prefix(err, "row group %zu, column '%.200s'", file->block + 1,
                             layout->named[i].name);
                break;
            }
        }
    }
    arrow_rows_fini(&whole);
    return explain(file, STATUS_CORRUPT, err);
}

static enum status next(struct row_file *owner, struct record *record, struct error *err)
{
    struct columnar *file = owner->state;
    const uint64_t *starts = owner->layout->block_starts;
    struct bytes row;
    enum status status = arrow_rows_next(&file->rows, RECORD_BYTES_MAX, &row, err);
    bool should_end = starts != NULL && file->row == starts[file->block + 1];
    if (status == STATUS_OK && !should_end) {
        *record = (struct record){.text = row.data, .size = row.size, .line = ++file->row};
        return STATUS_OK;
    }
    if (status == STATUS_END && (should_end || starts == NULL)) {
        return STATUS_END;
    }
    if (status == STATUS_OK || status == STATUS_END) {
        status = FAIL(err, STATUS_CORRUPT, "it has another count of rows than its footer says");
    }
    return status == STATUS_CORRUPT
               ? fail_damaged(file, err)
               : FAIL_WRAP(err, status, "%s: from row %" PRIu64, owner->name.path, file->row + 1);
}

static double position(const struct row_file *owner)
{
    const struct columnar *file = owner->state;
    const uint64_t *starts = owner->layout->block_starts;
    return starts == NULL ? (double)file->read_end
                          : (double)owner->name.size * (double)file->row /
                                (double)starts[owner->layout->block_count];
}

static void extend_checksum(void *context, const void *data, size_t size)
{
    struct data_checksum *checksum = context;
    checksum->crc = crc64_ecma_refl(checksum->crc, data, size);
}

static enum status take_checksum(struct row_file *owner, size_t block,
                                 struct data_checksum *checksum, struct error *err)
{
    struct columnar *file = owner->state;
    if (checksum->bytes > 0 && checksum->time_ns == file->time_ns) {
        return STATUS_OK;
    }
    struct arrow_selection selection;
    TRY(select_block(owner, block, &selection, err));
    /* A block's checksum is taken whole, so its `bytes` only say that there is one. */
    *checksum = (struct data_checksum){checksum->file, 1, 0, file->time_ns};
    return explain(
        file, file->ops->visit_bytes(file->arrow, &selection, extend_checksum, checksum, err), err);
}

const struct file_format columnar_format = {.claims = claims,
                                            .examine = examine,
                                            .seek = seek,
                                            .next = next,
                                            .open = open_file,
                                            .close = close_file,
                                            .position = position,
                                            .checksum = take_checksum};
