#include "trainer/exchange/pretrained_rows.h"

#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "trainer/data/input/stall.h"
#include "trainer/exchange/vectors_safetensors.h"
#include "trainer/exchange/vectors_text.h"
#include "trainer/store/transfer.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    SEND_BYTES = 256 << 10
};

struct seeding {
    struct transfer *push; /* NULL to send nothing. */
    size_t table, width;
    struct buffer ids, values;
    uint64_t rows;
};

/* It starts with a size, whose high bytes are zeros, and then a JSON object. */
static bool is_safetensors(int fd)
{
    char start[9];
    size_t got;
    return file_read_some(fd, start, sizeof start, &got) && got == sizeof start &&
           memcmp(start + 4, "\0\0\0\0{", 5) == 0;
}

static enum status read_file(void *context, struct error *err)
{
    struct vectors *vectors = context;
    const struct pretrained_field *source = vectors->source;
    int fd;
    uint64_t size;
    TRY(source_open_regular(source->file, &fd, &size, err));
    enum status status;
    if ((vectors->row = calloc(vectors->dim + JOB_LABELS_MAX, sizeof(float))) == NULL) {
        status = FAIL_NO_MEMORY(err);
    } else if (is_safetensors(fd)) {
        status = vectors_read_safetensors(vectors, fd, size, err);
    } else if (source->tensor != NULL || source->values != NULL ||
               path_has_extension(source->file, ".safetensors")) {
        status = FAIL(err, STATUS_INVALID, "%s is not a safetensors file", source->file);
    } else {
        status = vectors_read_text(vectors, err);
    }
    free(vectors->row);
    close(fd);
    return status;
}

static enum status flush(struct seeding *seeding, struct error *err)
{
    if (seeding->ids.failed || seeding->values.failed) {
        return FAIL_NO_MEMORY(err);
    }
    struct transfer *push = seeding->push;
    if (push != NULL && seeding->ids.size > 0) {
        TRY(transfer_point_at(push, NULL, NULL, NULL, err));
        push->rows[seeding->table] =
            (struct rows){(const void *)seeding->ids.data, (void *)seeding->values.data,
                          seeding->ids.size / sizeof(uint64_t)};
        transfer_send(push, &(struct send_request){.kind = WRITE_FIRST, .weight = 1});
        TRY(transfer_wait(push, err));
    }
    buffer_clear(&seeding->ids);
    buffer_clear(&seeding->values);
    return STATUS_OK;
}

static enum status take_row(void *context, uint64_t id, const float *row, struct error *err)
{
    struct seeding *seeding = context;
    buffer_append(&seeding->ids, &id, sizeof id);
    buffer_append(&seeding->values, row, seeding->width * sizeof *row);
    seeding->rows++;
    return seeding->ids.size + seeding->values.size < SEND_BYTES ? STATUS_OK : flush(seeding, err);
}

/* An export gives a whole table at once, whichever of its fields asks. */
static bool was_read(const struct setup *setup, size_t field)
{
    const struct pretrained_field *sources = setup->pretrained.fields;
    for (size_t i = 0; i < field; i++) {
        if (sources[i].file != NULL && strcmp(sources[i].file, sources[field].file) == 0 &&
            setup->features->fields[i].table == setup->features->fields[field].table) {
            return true;
        }
    }
    return false;
}

static enum status seed_field(const struct setup *setup, size_t field, struct transfer *push,
                              const _Atomic bool *stop, struct error *err)
{
    const struct feature_field *feature = &setup->features->fields[field];
    const struct model_table *table = &model_parameters(setup->model)->tables[feature->table];
    struct seeding seeding = {.push = push, .table = feature->table, .width = table->width};
    struct vectors vectors = {.features = setup->features,
                              .field = field,
                              .source = &setup->pretrained.fields[field],
                              .dim = table->random_width,
                              .skips_export = was_read(setup, field),
                              .stop = stop,
                              .take = take_row,
                              .context = &seeding};
    enum status status = stall_run(read_file, &vectors, err);
    status = status == STATUS_OK ? flush(&seeding, err) : status;
    if (status == STATUS_OK && seeding.rows > 0) {
        log_info("read %" PRIu64 " pretrained rows for %s from %s", seeding.rows, feature->name,
                 vectors.source->file);
    }
    buffer_fini(&seeding.ids);
    buffer_fini(&seeding.values);
    return status == STATUS_INVALID ? FAIL_WRAP(err, status, "table.init_from") : status;
}

enum status pretraining_seed(const struct setup *setup, const struct store *store,
                             const _Atomic bool *stop, struct error *err)
{
    const struct pretrained_field *sources = setup->pretrained.fields;
    if (sources == NULL) {
        return STATUS_OK;
    }
    struct transfer push = {0};
    enum status status = store == NULL ? STATUS_OK : transfer_init(&push, store, err);
    for (size_t field = 0; status == STATUS_OK && field < setup->features->field_count; field++) {
        if (sources[field].file != NULL) {
            status = seed_field(setup, field, store == NULL ? NULL : &push, stop, err);
        }
    }
    transfer_fini(&push);
    return status;
}
