#include "test/unit/data_rig.h"
#include "test/unit/reference_table.h"
#include "trainer/job/job_keys.h"

#include <stdio.h>
#include <stdlib.h>

#define MINIMAL "data: {train: t.csv, sparse: [a, b]}\n"
#define PAGE "docs/job.md"
#define TABLE_BEGIN "<!-- generated from trainer/job/job_keys.c -->\n\n"
#define TABLE_END "\n<!-- end of generated text -->"

static struct rig rig;
static struct error err;

static void set_up(void)
{
    rig_init(&rig);
}

static void tear_down(void)
{
    rig_fini(&rig);
}

static enum status load(const char *yaml, const char *override)
{
    job_fini(&rig.job);
    return job_load(&rig.job, rig_write_text(&rig, "my.job.yaml", yaml), &override,
                    override != NULL, &err);
}

START_TEST(only_data_is_required)
{
    ASSERT_OK(load(MINIMAL, NULL));
    const struct job *job = &rig.job;
    ck_assert_str_eq(job->name, "my.job");
    ck_assert_str_eq(job->data.labels.items[0], "label");
    ck_assert(job->data.shuffle && job->data.dense_transform == TRANSFORM_LOG1P);
    ck_assert(job->data.format == FORMAT_AUTO && job->data.on_error == ON_ERROR_FAIL);
    ck_assert(job->model.type == MODEL_DEEPFM && job->model.dim == 10);
    ck_assert(job->model.hidden.count == 2 && job->model.hidden.items[1] == 32);
    ck_assert(job->train.mode == TRAIN_SYNC && job->train.threads == 0);
    ck_assert(job->train.dense_optimizer.type == OPTIMIZER_ADAM);
    ck_assert(job->train.dense_optimizer.lr == 0.001);
    ck_assert(job->train.sparse_optimizer.type == OPTIMIZER_ADAGRAD);
    ck_assert(job->train.sparse_optimizer.lr == 0.05);
    ck_assert(job->cluster.trainers == 1 && job->cluster.rpc_deadline_ms == 180000);
    ck_assert(job->checkpoint.every.duration_ms == 600000 && job->checkpoint.dir.local == NULL);
}
END_TEST

START_TEST(the_default_learning_rate_follows_the_optimizer)
{
    ASSERT_OK(load(MINIMAL, "train.dense_optimizer={type: adagrad}"));
    ck_assert(rig.job.train.dense_optimizer.lr == 0.05);
    ASSERT_OK(load(MINIMAL, "train.dense_optimizer={type: sgd, lr: 2}"));
    ck_assert(rig.job.train.dense_optimizer.lr == 2);
}
END_TEST

START_TEST(threads_and_gpus_are_counted_apart)
{
    ASSERT_OK(load(MINIMAL, "train={device: cuda, threads: 8}"));
    ck_assert(rig.job.train.threads == 8 && rig.job.train.devices.items[0] == 0);
    ASSERT_OK(load(MINIMAL, "train={device: cuda, devices: [2, 0, 1]}"));
    ck_assert(rig.job.train.threads == 0 && rig.job.train.devices.count == 3);
}
END_TEST

/* An override that passes, the nearest one that fails, and why it does. */
static const char *const limits[][3] = {
    {"train.threads=1024", "train.threads=1025", "at most 1024"},
    {"train.threads=1", "train.threads=0", "at least 1"},
    {"cluster.trainers=65536", "cluster.trainers=65537", "at most 65536"},
    {"train.epochs=1048575", "train.epochs=1048576", "at most 1048575"},
    {"train.batch_size=1048576", "train.batch_size=1048577", "at most 1048576"},
    {"model.dim=1024", "model.dim=1025", "at most 1024"},
    {"model.hidden=16384", "model.hidden=16385", "at most 16384"},
    {"model.hidden=[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]",
     "model.hidden=[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]", "more than 16 layers"},
    {"train.dense_optimizer.lr=1e9", "train.dense_optimizer.lr=1.1e9", "at most 1e+09"},
    {"train.dense_optimizer.lr=1e-9", "train.dense_optimizer.lr=0", "above 0"},
    {"train.sparse_optimizer.beta2=0", "train.sparse_optimizer.beta2=1", "below 1"},
    {"cluster.rpc_deadline=100ms", "cluster.rpc_deadline=99ms", "at least 100ms"},
    {"cluster.pservers=[a:1, '[::1]:65535']", "cluster.pservers=a:65536", "not HOST:PORT"},
    {"cluster.pservers=[a:1,a:2]", "cluster.pservers=[a:1,a:1]", "'a:1' is listed twice"},
    {"data.dense=a", "data.dense=label", "data.dense: 'label' is the label"},
    {"data.sparse=[C1..C2, C3]", "data.sparse=[C1..C3, C3]", "'C3' is listed twice"},
    {"data={sparse: [], dense: a}", "data.sparse=[]", "the model has no inputs"},
    {"data.train=x", "data.train=[]", "data.train: required"},
    {"table.admit_after=1", "table.admit_after=0", "at least 1"},
    {"table.max_rows=1024", "table.max_rows=1023", "at least 1024"},
    {"table={precision: fp32}", "table={precision: fp8}", "is not one of"},
    {"train={device: cuda, devices: [1, 0]}", "train={device: cuda, devices: [1, 1]}",
     "GPU 1 is listed twice"},
    {"train={device: cuda, devices: 0}", "train={device: cuda, devices: []}", "at least one GPU"},
    {"data.format=libsvm", "data.format=svm", "is not one of"},
    {"model.cross_layers=16", "model.cross_layers=17", "at most 16"},
    {"model.dropout=0.99", "model.dropout=0.991", "at most 0.99"},
    {"model.bottom_hidden=[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]",
     "model.bottom_hidden=[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]", "more than 16 layers"},
};

START_TEST(each_limit_holds_on_both_sides)
{
    ASSERT_OK(load(MINIMAL, limits[_i][0]));
    ck_assert_int_eq(load(MINIMAL, limits[_i][1]), STATUS_INVALID);
    ASSERT_CONTAINS(err.message, limits[_i][2]);
}
END_TEST

START_TEST(names_and_batches_are_bounded)
{
    char text[300];
    snprintf(text, sizeof text, "name=%0*d", JOB_NAME_BYTES_MAX + _i, 0);
    ck_assert_int_eq(load(MINIMAL, text), _i ? STATUS_INVALID : STATUS_OK);
    snprintf(text, sizeof text, "train.batch_size=%d", JOB_BATCH_CELLS_MAX / 512 + _i);
    ck_assert_int_eq(load("data: {train: t, sparse: C1..C512}", text),
                     _i ? STATUS_INVALID : STATUS_OK);
}
END_TEST

START_TEST(equal_jobs_are_described_alike)
{
    struct buffer plain = {0};
    struct buffer other = {0};
    ASSERT_OK(load("data: {train: t, sparse: [C1, C2]}", NULL));
    job_describe(&rig.job, &plain);
    ASSERT_OK(load("name: x\ndata:\n  train: elsewhere\n  sparse: C1..C2\n"
                   "train: {dense_optimizer: {lr: 1.0e-3}}\ncheckpoint: {every: 600s, dir: d}",
                   "cluster.pservers=a:1"));
    job_describe(&rig.job, &other);
    ck_assert_str_eq(buffer_text(&plain), buffer_text(&other));
    ASSERT_CONTAINS(buffer_text(&plain), "\ndata.sparse=[C1, C2]\n");
    ASSERT_CONTAINS(buffer_text(&plain), "\ntrain.dense_optimizer.lr=0.001\n");
    ck_assert_int_eq(job_key_effect("model.dim"), EFFECT_MODEL);
    ck_assert_int_eq(job_key_effect("train.batch_size"), EFFECT_BATCHES);
    ck_assert_int_eq(job_key_effect("no.such.key"), EFFECT_LOCAL);
    buffer_fini(&plain);
    buffer_fini(&other);
}
END_TEST

START_TEST(the_reference_page_is_up_to_date)
{
    static char page[1 << 16];
    FILE *file = fopen(PAGE, "rb");
    ck_assert_msg(file != NULL, "cannot open " PAGE "; run the test from the repository's root");
    ck_assert_uint_lt(fread(page, 1, sizeof page - 1, file), sizeof page - 1);
    fclose(file);
    const char *begin = strstr(page, TABLE_BEGIN);
    const char *end = strstr(page, TABLE_END);
    ck_assert(begin != NULL && end != NULL);

    struct buffer expected = {0};
    buffer_printf(&expected, "%.*s" TABLE_BEGIN, (int)(begin - page), page);
    reference_table(job_keys, job_key_count, &expected);
    buffer_printf(&expected, "%s", end);
    if (getenv("SHERD_UPDATE_DOCS") != NULL) {
        file = fopen(PAGE, "wb");
        ck_assert(file != NULL && fputs(buffer_text(&expected), file) >= 0 && fclose(file) == 0);
    } else {
        ck_assert_msg(strcmp(page, buffer_text(&expected)) == 0,
                      PAGE " is out of date: run `SHERD_UPDATE_DOCS=1 build/test/test_job`");
    }
    buffer_fini(&expected);
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, only_data_is_required);
    tcase_add_test(tests, the_default_learning_rate_follows_the_optimizer);
    tcase_add_test(tests, threads_and_gpus_are_counted_apart);
    tcase_add_loop_test(tests, each_limit_holds_on_both_sides, 0, COUNT_OF(limits));
    tcase_add_loop_test(tests, names_and_batches_are_bounded, 0, 2);
    tcase_add_test(tests, equal_jobs_are_described_alike);
    tcase_add_test(tests, the_reference_page_is_up_to_date);
}
