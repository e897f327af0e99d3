#include "test/unit/data_rig.h"

#include "common/base/hash.h"

#include <stdio.h>
#include <zlib.h>

void rig_init(struct rig *rig)
{
    *rig = (struct rig){0};
    snprintf(rig->folder, sizeof rig->folder, "%s", unit_scratch_dir());
}

void rig_fini(struct rig *rig)
{
    features_destroy(rig->features);
    dataset_close(rig->dataset);
    job_fini(&rig->job);
    rig->features = NULL;
    rig->dataset = NULL;
}

const char *rig_path(struct rig *rig, const char *name)
{
    snprintf(rig->path, sizeof rig->path, "%s/%s", rig->folder, name);
    return rig->path;
}

const char *rig_write(struct rig *rig, const char *name, struct bytes content)
{
    FILE *file = fopen(rig_path(rig, name), "wb");
    ck_assert_ptr_nonnull(file);
    ck_assert(content.size == 0 || fwrite(content.data, content.size, 1, file) == 1);
    ck_assert_int_eq(fclose(file), 0);
    return rig->path;
}

const char *rig_write_text(struct rig *rig, const char *name, const char *text)
{
    return rig_write(rig, name, (struct bytes){text, strlen(text)});
}

void rig_append_gzip(struct rig *rig, const char *name, struct bytes content)
{
    gzFile file = gzopen(rig_path(rig, name), "ab1");
    ck_assert_ptr_nonnull(file);
    ck_assert_int_eq(gzwrite(file, content.data, content.size), content.size);
    ck_assert_int_eq(gzclose(file), Z_OK);
}

enum status rig_open(struct rig *rig, const char *yaml, bool with_labels, const char *keep_column,
                     struct error *err)
{
    rig_fini(rig);
    TRY(job_load(&rig->job, rig_write_text(rig, "job.yaml", yaml), NULL, 0, err));
    TRY(features_create(&rig->job, &rig->features, err));
    rig->kept = keep_column;
    struct dataset_options options = {&rig->job.data.train,
                                      "data.train",
                                      with_labels,
                                      {&rig->kept, keep_column != NULL},
                                      PART_ALL,
                                      with_labels};
    return dataset_open(&rig->job, &options, &rig->dataset, err);
}

uint64_t rig_id(const char *field, const char *text)
{
    return hash_bytes(text, strlen(text), hash_name(field));
}

uint64_t rig_batch_id(const struct batch *batch, size_t field, size_t row)
{
    return batch->tables[0].ids[batch->fields[field].slots[row]];
}
