#include "trainer/data/dataset.h"

#include "common/base/hash.h"
#include "common/base/log.h"
#include "trainer/data/dataset_columns.h"
#include "trainer/data/dataset_files.h"
#include "trainer/data/input/paths.h"
#include "trainer/data/input/stall.h"
#include "trainer/data/parse/folder_columns.h"
#include "trainer/data/parse/line.h"
#include "trainer/data/parse/named_columns.h"
#include "trainer/data/probe.h"
#include "trainer/data/strays.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    SAMPLE_BYTES = 32 << 10,
    SAMPLE_COUNT = 8
};

struct listing {
    struct layout_request request;
    const struct dataset_options *options;
    struct buffer files; /* Of struct data_file. */
    uint64_t digest;
    size_t block_count;
};

/* Hashes a small file whole, and a large one at evenly spread places that include both ends. Names
 * and times are left out, because copies of the same data on other machines differ in them. */
static enum status digest_file(const char *path, struct data_file *file, struct error *err)
{
    uint64_t *digest = &file->digest;
    if (!source_is_file(path)) {
        /* No two streams count as the same data, so a run never skips ahead in one. */
        bool is_stream = strcmp(path, SOURCE_STDIN) == 0;
        *digest = is_stream ? hash_unique_token() : hash_bytes(path, strlen(path), *digest);
        return STATUS_OK;
    }
    int fd;
    TRY(source_open_regular(path, &fd, &file->size, err));
    enum status status = source_time(path, fd, &file->time_ns, err);
    *digest = hash_draw(*digest, file->size);
    uint64_t last_offset = file->size - MIN_OF(file->size, SAMPLE_BYTES);
    for (uint64_t i = 0; i < SAMPLE_COUNT && status == STATUS_OK; i++) {
        char sample[SAMPLE_BYTES];
        size_t got;
        status = source_read_at(path, fd, last_offset * i / (SAMPLE_COUNT - 1), sample,
                                sizeof sample, &got, err);
        *digest = hash_bytes(sample, got, *digest);
    }
    close(fd);
    return status;
}

/* A header would refuse a wrong name, but a slot that no row has is just empty. */
static void warn_if_nothing_is_kept(const struct layout_request *request, struct probe *probe,
                                    const char *path)
{
    struct line line = {.has_label_weight = probe->layout->has_label_weights};
    struct error ignored;
    bool is_split =
        request->kept->count > 0 && line_format_of(request->job->data.format) != NULL &&
        probe->layout->folder_cells.size == 0 && probe_next(probe, &ignored) == STATUS_OK &&
        line_split(&line, &request->job->data, buffer_bytes(&probe->row), &ignored) == STATUS_OK;
    for (size_t i = 0; is_split && i < request->kept->count; i++) {
        if (line_find(&line, request->kept->items[i]).size == 0) {
            log_warning("%s:%" PRIu64 ": the row has no '%.200s'; check %s", path, probe->line,
                        request->kept->items[i], layout_kept_role(request, i));
        }
    }
    line_fini(&line);
}

static enum status read_layout(const struct listing *listing, const char *path,
                               struct data_file *file, struct error *err)
{
    struct probe probe = {0};
    enum status status = probe_open(&probe, &listing->request, path, file->size, err);
    if (status == STATUS_OK && listing->files.size == 0) {
        warn_if_nothing_is_kept(&listing->request, &probe, path);
    }
    if (status == STATUS_OK) {
        file->is_stream = row_file_is_stream(&probe.file);
        file->layout = probe.layout;
        probe.layout = NULL;
        if (file->layout->first_line > 1 && !listing->request.job->data.is_sampled) {
            log_info("%s: the header is on line %" PRIu64 "; the lines above it are left out", path,
                     file->layout->first_line);
        }
    }
    probe_fini(&probe);
    return status;
}

static enum status add_file(void *context, const char *path, struct error *err)
{
    struct listing *listing = context;
    struct data_file file = {.digest = listing->digest, .first_block = listing->block_count};
    TRY(digest_file(path, &file, err));
    TRY(read_layout(listing, path, &file, err));
    if (!file.layout->has_rows) {
        layout_destroy(file.layout);
        return STATUS_OK;
    }
    /* A folder's name is data where the job reads it. */
    for (size_t i = 0; i < folder_cell_count(&file.layout->folder_cells); i++) {
        struct bytes value = folder_cell_at(&file.layout->folder_cells, i)->value;
        file.digest = hash_bytes(value.data, value.size, file.digest);
    }
    file.path = strdup(path);
    struct data_file *slot = file.path == NULL ? NULL : buffer_extend(&listing->files, sizeof file);
    if (slot == NULL) {
        free(file.path);
        layout_destroy(file.layout);
        return FAIL_NO_MEMORY(err);
    }
    *slot = file;
    listing->digest = file.digest;
    listing->block_count += file.layout->block_count;
    return STATUS_OK;
}

static enum status list_files(void *context, struct error *err)
{
    struct listing *listing = context;
    const struct conf_strings *paths = listing->options->paths;
    const struct job_data *data = &listing->request.job->data;
    if (data->watch && paths == &data->train) {
        return strays_visit_data(listing->request.job, true, !data->is_sampled, add_file, listing,
                                 err);
    }
    for (size_t i = 0; i < paths->count; i++) {
        TRY(paths_visit(paths->items[i], add_file, listing, err));
    }
    /* No scores for no rows is a result; no rows to train or evaluate on is a mistake. */
    if (listing->files.size == 0 && listing->options->with_labels) {
        return FAIL(err, STATUS_INVALID, "there are no rows in %s%s",
                    paths->count == 0 ? "an empty list of files" : paths->items[0],
                    paths->count > 1 ? " or the other files" : "");
    }
    if (listing->files.size == 0 && paths->count > 0) {
        log_warning("there are no rows in %s", paths->items[0]);
    }
    return STATUS_OK;
}

uint64_t dataset_rows_in_part(const struct dataset *dataset, size_t file, uint64_t first,
                              uint64_t end)
{
    uint64_t rows = end - first;
    for (uint64_t row = first; dataset->part != PART_ALL && row < end; row++) {
        rows -= !dataset_has_row(dataset, file, row);
    }
    return rows;
}

void dataset_set_edits(struct dataset *dataset, uint64_t edits)
{
    uint64_t bytes = 0;
    uint64_t digest = 0;
    for (size_t i = 0; i < dataset->file_count; i++) {
        bytes += dataset->files[i].size;
        digest = dataset->files[i].digest;
    }
    char edit[32] = "";
    if (edits > 0) {
        snprintf(edit, sizeof edit, ", edit %" PRIu64, edits);
    }
    dataset->edits = edits;
    snprintf(dataset->identity, sizeof dataset->identity,
             "%zu file%s, %" PRIu64 " bytes, %016" PRIx64 "%s", dataset->file_count,
             dataset->file_count == 1 ? "" : "s", bytes, digest, edit);
}

enum status dataset_open(const struct job *job, const struct dataset_options *options,
                         struct dataset **out, struct error *err)
{
    *out = NULL;
    struct features *features;
    TRY(features_create(job, &features, err));
    struct dataset *dataset = malloc(sizeof *dataset);
    struct item_list *candidates = calloc(1, sizeof *candidates);
    if (dataset == NULL || candidates == NULL) {
        free(dataset);
        free(candidates);
        features_destroy(features);
        return FAIL_NO_MEMORY(err);
    }
    struct listing listing = {.request = {job, features, options->with_labels, &options->kept,
                                          options->needs_weights, .is_for_feed = true},
                              .options = options};
    enum status status = stall_run(list_files, &listing, err);
    features_destroy(features);
    *dataset = (struct dataset){.job = job,
                                .with_labels = options->with_labels,
                                .kept = options->kept,
                                .block_count = listing.block_count,
                                .part = options->part,
                                .candidates = candidates,
                                .files = (void *)listing.files.data,
                                .file_count = listing.files.size / sizeof(struct data_file)};
    if (status == STATUS_OK) {
        status = dataset_check_columns(dataset, options->needs_weights, err);
    }
    if (status != STATUS_OK) {
        dataset_close(dataset);
        return FAIL_WRAP(err, status, "%s", options->origin);
    }
    dataset_set_edits(dataset, 0);
    *out = dataset;
    return STATUS_OK;
}

bool dataset_reads_stdin(const struct dataset *dataset)
{
    for (size_t i = 0; i < dataset->file_count; i++) {
        if (strcmp(dataset->files[i].path, SOURCE_STDIN) == 0) {
            return true;
        }
    }
    return false;
}

static enum status check_single_pass(const struct dataset *dataset, struct error *err)
{
    const struct job *job = dataset->job;
    const char *key = job->train.epochs > 1         ? "train.epochs"
                      : job->cluster.trainers > 1   ? "cluster.trainers"
                      : job->data.eval_fraction > 0 ? "data.eval_fraction"
                                                    : NULL;
    if (key != NULL && dataset_reads_stdin(dataset)) {
        return FAIL(err, STATUS_INVALID,
                    "%s: %s: standard input can be read only once, by one trainer; save the "
                    "data to a file, or use data.pipe_command",
                    job_origin(job, key), key);
    }
    return STATUS_OK;
}

enum status dataset_open_train(const struct job *job, struct dataset **out, struct error *err)
{
    struct dataset_options options = {.paths = &job->data.train,
                                      .origin = "data.train",
                                      .with_labels = true,
                                      .part = job->data.eval_fraction > 0 ? PART_TRAIN : PART_ALL,
                                      .needs_weights = true};
    TRY(dataset_open(job, &options, out, err));
    enum status status = check_single_pass(*out, err);
    if (status != STATUS_OK) {
        dataset_close(*out);
        *out = NULL;
    }
    return status;
}

enum status dataset_open_eval_keeping(const struct job *job, struct conf_strings kept,
                                      struct dataset **out, struct error *err)
{
    struct dataset_options files = {&job->data.eval, "data.eval", true, kept, PART_ALL, false};
    struct dataset_options held_out = {&job->data.train, "data.train", true, kept,
                                       PART_HELD_OUT,    false};
    *out = NULL;
    if (job->data.eval_fraction > 0) {
        return dataset_open(job, &held_out, out, err);
    }
    return job->data.eval.count > 0 ? dataset_open(job, &files, out, err) : STATUS_OK;
}

enum status dataset_open_eval(const struct job *job, struct dataset **out, struct error *err)
{
    struct conf_strings group = {(const char **)&job->train.eval_group,
                                 job->train.eval_group != NULL};
    return dataset_open_eval_keeping(job, group, out, err);
}

void dataset_close(struct dataset *dataset)
{
    if (dataset == NULL) {
        return;
    }
    for (size_t i = 0; i < dataset->file_count; i++) {
        free(dataset->files[i].path);
        layout_destroy(dataset->files[i].layout);
    }
    free(dataset->files);
    free(dataset->checksums);
    if (dataset->candidates != NULL) {
        item_list_fini(dataset->candidates);
        free(dataset->candidates);
    }
    free(dataset);
}

/* Lists, and what has no plain text of its own, stay text. */
static const char *type_to_keep(const struct named_column *column)
{
    if (column == NULL || column->is_list || column->kind == KIND_ANY ||
        column->kind == KIND_TIME || strncmp(column->type, "tD", 2) == 0 ||
        strcmp(column->type, "tdm") == 0) {
        return "u";
    }
    if (column->kind == KIND_TEXT) {
        return strpbrk(column->type, "uU") != NULL ? "u" : "z";
    }
    return strcmp(column->type, "e") == 0 ? "f" : column->type;
}

const char *dataset_kept_type(const struct dataset *dataset, size_t column)
{
    const char *type = "u";
    for (size_t i = 0; i < dataset->file_count; i++) {
        const struct layout *layout = dataset->files[i].layout;
        const char *own = type_to_keep(names_at(layout, layout->kept[column]));
        if (i == 0 || strcmp(own, type) == 0) {
            type = own;
        } else if (strchr("cCsSiIl", *own) != NULL && strchr("cCsSiIl", *type) != NULL) {
            type = "l";
        } else {
            type = strchr("fg", *own) != NULL && strchr("fg", *type) != NULL ? "g" : "u";
        }
    }
    return type;
}

const char *dataset_identity(const struct dataset *dataset)
{
    return dataset->identity;
}

enum status dataset_advise(enum status status, struct error *err)
{
    if (status != STATUS_INVALID) {
        return status;
    }
    struct error cause = *err;
    return FAIL(err, status,
                "%.700s. Move that file out of data.train, or mend it, and run the same command: "
                "the job goes on from its last checkpoint",
                cause.message);
}
