#include "trainer/data/watch/round.h"

#include "common/base/record.h"
#include "trainer/data/dataset_files.h"
#include "trainer/data/input/stall.h"
#include "trainer/data/parse/line.h"
#include "trainer/data/parse/named_columns.h"
#include "trainer/data/probe.h"
#include "trainer/job/batch.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

static const struct record_field head_fields[] = {
    RECORD_FIELD(struct round, first, RECORD_INTEGER),
    {0},
};

static const struct record_field file_fields[] = {
    RECORD_FIELD(struct round_file, name, RECORD_BYTES),
    RECORD_FIELD(struct round_file, size, RECORD_INTEGER),
    RECORD_FIELD(struct round_file, left_out, RECORD_INTEGER),
    {0},
};

void round_encode_head(uint64_t first, struct buffer *out)
{
    buffer_clear(out);
    record_encode(head_fields, &(struct round){.first = first}, out);
}

void round_encode_file(const struct round_file *file, struct buffer *out)
{
    record_encode(file_fields, file, out);
}

enum status round_decode(struct round *round, struct bytes encoded, struct error *err)
{
    round_fini(round);
    if (encoded.size == 0) {
        return STATUS_OK;
    }
    buffer_append(&round->encoded, encoded.data, encoded.size);
    struct bytes input = buffer_bytes(&round->encoded);
    bool is_sound = record_decode(head_fields, &input, round, err) == STATUS_OK;
    while (is_sound && input.size > 0) {
        struct round_file file = {0};
        is_sound = record_decode(file_fields, &input, &file, err) == STATUS_OK &&
                   file.name.size > 0 && file.name.size < PATH_MAX;
        buffer_append(&round->storage, &file, sizeof file);
    }
    if (round->encoded.failed || round->storage.failed) {
        return FAIL_NO_MEMORY(err);
    }
    round->files = (void *)round->storage.data;
    round->count = round->storage.size / sizeof *round->files;
    return is_sound && round->count <= JOB_EPOCHS_MAX
               ? STATUS_OK
               : FAIL(err, STATUS_CORRUPT, "the list of watched files is damaged");
}

void round_fini(struct round *round)
{
    buffer_fini(&round->encoded);
    buffer_fini(&round->storage);
    *round = (struct round){0};
}

bool round_file_is_there(const char *root, const struct round_file *file)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%.*s", root, (int)file->name.size,
             (const char *)file->name.data);
    return source_is_as_listed(path, file->size);
}

static enum status list_files(const struct round *round, const char *root, struct dataset *dataset,
                              struct error *err)
{
    dataset->files = memory_aligned(round->count, sizeof *dataset->files);
    if (dataset->files == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = 0; i < round->count; i++) {
        const struct round_file *file = &round->files[i];
        if (asprintf(&dataset->files[i].path, "%s%.*s", root, (int)file->name.size,
                     (const char *)file->name.data) < 0) {
            return FAIL_NO_MEMORY(err);
        }
        dataset->files[dataset->file_count++].size = file->size;
    }
    return STATUS_OK;
}

static enum status check_presence(const struct data_file *file, struct error *err)
{
    return source_is_as_listed(file->path, file->size)
               ? STATUS_OK
               : FAIL(err, STATUS_AGAIN, "%s is missing, or has changed since it was listed",
                      file->path);
}

static enum status read_layout(const struct layout_request *request, struct data_file *file,
                               struct error *err)
{
    const struct job_data *data = &request->job->data;
    if (data->format == FORMAT_AUTO && data->pipe_command == NULL &&
        line_format_by_name(file->path) != FORMAT_AUTO) {
        return FAIL(err, STATUS_INVALID, "%s: a watched folder's files need data.format set",
                    file->path);
    }
    struct probe probe = {0};
    enum status status = probe_open(&probe, request, file->path, file->size, err);
    if (status == STATUS_OK && probe.layout->has_rows && !probe.layout->format->omits_nulls &&
        names_check_inputs(probe.layout, err) != STATUS_OK) {
        status = FAIL_WRAP(err, STATUS_INVALID, "%s", file->path);
    }
    if (status == STATUS_OK && probe.layout->has_rows) {
        file->layout = probe.layout;
        probe.layout = NULL;
    }
    probe_fini(&probe);
    TRY(status == STATUS_OK ? status : check_presence(file, err));
    return dataset_advise(status, err);
}

struct opening {
    const struct round *round;
    struct dataset *dataset;
    uint64_t position;
};

/* With no `request`, it only looks whether they are there. */
static enum status visit_files(const struct opening *opening, const struct layout_request *request,
                               struct error *err)
{
    struct dataset *dataset = opening->dataset;
    for (size_t index = 0; index < dataset->file_count; index++) {
        struct data_file *file = &dataset->files[index];
        if (!opening->round->files[index].left_out &&
            dataset->first_epoch + index >= position_epoch(opening->position)) {
            TRY(request == NULL ? check_presence(file, err) : read_layout(request, file, err));
        }
    }
    return STATUS_OK;
}

static enum status read_layouts(void *context, struct error *err)
{
    const struct opening *opening = context;
    const struct job *job = opening->dataset->job;
    TRY(visit_files(opening, NULL, err));
    struct features *features;
    TRY(features_create(job, &features, err));
    struct layout_request request = {job, features, true, NULL, true, .is_for_feed = true};
    enum status status = visit_files(opening, &request, err);
    features_destroy(features);
    return status;
}

enum status round_open(const struct round *round, const struct job *job, const char *root,
                       struct round_place place, struct dataset **out, struct error *err)
{
    *out = NULL;
    struct dataset *dataset = malloc(sizeof *dataset);
    if (dataset == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    *dataset = (struct dataset){.job = job,
                                .with_labels = true,
                                .is_round = true,
                                .is_inherited = place.is_inherited,
                                .first_epoch = round_first_epoch(round)};
    struct opening opening = {.round = round, .dataset = dataset, .position = place.position};
    enum status status = list_files(round, root, dataset, err);
    if (status == STATUS_OK) {
        status = stall_run(read_layouts, &opening, err);
    }
    if (status != STATUS_OK) {
        dataset_close(dataset);
        return status;
    }
    *out = dataset;
    return STATUS_OK;
}
