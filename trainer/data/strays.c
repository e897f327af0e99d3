#include "trainer/data/strays.h"

#include "common/base/log.h"
#include "trainer/data/input/stall.h"
#include "trainer/data/parse/builder.h"
#include "trainer/data/parse/cell_value.h"
#include "trainer/data/parse/header.h"
#include "trainer/data/parse/line.h"
#include "trainer/data/parse/slot_routes.h"
#include "trainer/data/probe.h"

#include <sys/stat.h>

enum {
    LOOKED_AT_BYTES = 4 << 20
};

/* Each of these is STATUS_INVALID for a stray. Any other failure is for the real read to meet. */

static bool is_listed(const struct name_index *columns, const char *input)
{
    return name_index_find(columns, text_bytes(input)).count > 0 ||
           name_index_find(columns, routes_slot_of(input)).count > 0;
}

static enum status find_input(const struct job *job, const struct layout *layout, const char *path,
                              struct error *err)
{
    struct name_index columns;
    TRY(name_index_init(&columns, &value_loose_names, 2 * layout->named_count, err));
    for (size_t i = 0; i < layout->named_count; i++) {
        const char *name = layout->named[i].name;
        name_index_add(&columns, header_bare_name(text_bytes(name)), i);
        name_index_add(&columns, (struct bytes){name, strcspn(name, ".")}, i); /* Its struct. */
    }
    const struct conf_strings lists[] = {job->model.item, job->data.sparse, job->data.dense};
    const char *example = NULL;
    bool has_input = false;
    for (size_t list = 0; list < COUNT_OF(lists); list++) {
        for (size_t i = 0; i < lists[list].count; i++) {
            example = example != NULL ? example : lists[list].items[i];
            has_input |= is_listed(&columns, lists[list].items[i]);
        }
    }
    for (size_t i = 0; i < job->data.fields.count; i++) {
        has_input |= is_listed(&columns, job->data.fields.items[i].owner);
    }
    name_index_fini(&columns);
    if (has_input || example == NULL) { /* With none named, this file may decide them. */
        return STATUS_OK;
    }
    return FAIL(err, STATUS_INVALID, "%s has no column '%.200s', nor any other of the job's inputs",
                path, example);
}

static enum status find_columns(const struct job *job, const char *path, uint64_t size,
                                struct error *err)
{
    static const struct features no_inputs;
    struct probe probe = {0};
    struct layout_request request = {job, &no_inputs, true, .lists_columns = true};
    enum status status = probe_open(&probe, &request, path, size, err);
    if (status == STATUS_OK && probe.layout->named_count > 0) {
        status = find_input(job, probe.layout, path, err);
    }
    probe_fini(&probe);
    return status;
}

static enum status find_sound_row(struct probe *probe, struct builder *builder, struct batch *batch,
                                  const char *path, struct error *err)
{
    bool has_wrong_row = false;
    struct error cause;
    for (size_t bytes = 0; bytes < LOOKED_AT_BYTES; bytes += probe->row.size + 1) {
        enum status status = probe_next(probe, &cause);
        if (status != STATUS_OK) {
            return status == STATUS_END && has_wrong_row ? STATUS_INVALID : STATUS_OK;
        }
        builder_start(builder, batch);
        if (builder_add(builder, probe->layout, buffer_bytes(&probe->row), &cause) !=
            STATUS_INVALID) {
            return STATUS_OK;
        }
        if (!has_wrong_row) {
            has_wrong_row = true;
            *err = cause;
            row_file_blame(path, probe->layout, probe->line, err);
        }
    }
    return STATUS_INVALID;
}

static enum status read_start(const struct job *job, const char *path, uint64_t size,
                              struct error *err)
{
    struct features *features;
    if (features_create(job, &features, err) != STATUS_OK) {
        return STATUS_OK;
    }
    struct layout_request request = {job, features, .with_labels = true};
    struct probe probe = {0};
    struct builder builder = {0};
    struct batch *batch = batch_create(features, 1);
    enum status status = STATUS_OK;
    if (batch != NULL && builder_init(&builder, &request, 1, err) == STATUS_OK &&
        probe_open(&probe, &request, path, size, err) == STATUS_OK) {
        status = find_sound_row(&probe, &builder, batch, path, err);
    }
    probe_fini(&probe);
    builder_fini(&builder);
    batch_destroy(batch);
    features_destroy(features);
    return status;
}

/* Features need an input. Formats that name each row's own values take one that no row has. */
static void forget_inputs(struct job *job)
{
    static const char *no_such_input[] = {"1000000007"};
    job->train.batch_size = 1;
    job->data.sparse = (struct conf_strings){no_such_input, 1};
    job->data.dense.count = job->data.lists.count = 0;
    job->data.fields.count = job->data.numbers.count = 0;
}

bool stray_is(const struct job *job, bool knows_inputs, const char *path, uint64_t size,
              struct error *cause)
{
    struct job copy = *job;
    if (job->data.format == FORMAT_AUTO && job->data.pipe_command == NULL) {
        copy.data.format = line_format_by_name(job->data.train.items[0]);
    }
    enum status status = find_columns(&copy, path, size, cause);
    if (!knows_inputs && job->data.labels.count > 0) {
        forget_inputs(&copy);
    }
    if (status == STATUS_OK) {
        status = read_start(&copy, path, size, cause);
    }
    return status == STATUS_INVALID;
}

bool stray_is_named_as_data(const char *path)
{
    static const char *const extensions[] = {".csv",     ".tsv",   ".jsonl",  ".ndjson",
                                             ".parquet", ".arrow", ".feather"};
    for (size_t i = 0; i < COUNT_OF(extensions); i++) {
        if (path_has_extension(path, extensions[i])) {
            return true;
        }
    }
    return line_format_by_name(path) != FORMAT_AUTO;
}

struct sifting {
    const struct job *job;
    bool knows_inputs, warns, has_data;
    path_visitor visit;
    void *context;
    struct error misfit; /* Of the first stray that is named as data. */
};

static enum status sift(void *context, const char *path, struct error *err)
{
    struct sifting *sifting = context;
    struct stat info;
    struct error cause;
    if (stall_stat(path, &info) != 0 || info.st_size == 0) {
        return STATUS_OK;
    }
    if (!stray_is(sifting->job, sifting->knows_inputs, path, (uint64_t)info.st_size, &cause)) {
        sifting->has_data = true;
        return sifting->visit(sifting->context, path, err);
    }
    if (sifting->warns) {
        log_warning("%s is left aside, as it has no rows for this job: %s", path, cause.message);
    }
    if (sifting->misfit.message[0] == '\0' && stray_is_named_as_data(path)) {
        sifting->misfit = cause;
    }
    return STATUS_OK;
}

enum status strays_visit_data(const struct job *job, bool knows_inputs, bool warns,
                              path_visitor visit, void *context, struct error *err)
{
    struct sifting sifting = {job, knows_inputs, warns, .visit = visit, .context = context};
    TRY(watched_files_visit(job->data.train.items[0], sift, &sifting, err));
    if (!sifting.has_data && sifting.misfit.message[0] != '\0') {
        *err = sifting.misfit;
        return STATUS_INVALID;
    }
    return STATUS_OK;
}
