/* What files may look like, and what is said about those that are wrong. */
#include "common/base/hash.h"
#include "common/base/log.h"
#include "test/unit/data_rig.h"
#include "trainer/data/input/record_reader.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define JOB(more)                                                                                  \
    "data: {train: 'd*', label: y, dense: n, sparse: s, dense_transform: none" more "}"
#define CLEAN_ROWS "1 2.5 <a b>, 0 0 <>, 1 -3 <c>, "

static struct rig rig;
static struct error err;
static struct buffer rows; /* "label number <text>, " for each row that was read. */
static uint64_t skipped;

static void set_up(void)
{
    rig_init(&rig);
}

static void tear_down(void)
{
    rig_fini(&rig);
    buffer_fini(&rows);
}

static void describe_batch(const struct batch *batch)
{
    for (size_t row = 0; row < batch->rows; row++) {
        struct bytes text = batch_kept_text(batch, row, 0);
        if (batch_row_is_skipped(batch, row)) {
            buffer_printf(&rows, "skipped, ");
            continue;
        }
        size_t size = bytes_equal(text, (struct bytes){"null", 4}) ? 0 : text.size;
        ck_assert(rig_batch_id(batch, 0, row) == hash_bytes(text.data, size, hash_name("s")));
        buffer_printf(&rows, "%g %g <%.*s>, ", batch->labels == NULL ? 9 : batch->labels[row],
                      batch->dense[row], (int)text.size, (const char *)text.data);
    }
}

static enum status drain(bool training)
{
    buffer_clear(&rows);
    struct feed_options options = {
        .workers = 1, .batch_size = 2, .epochs = 1, .training = training};
    struct feed *feed;
    ASSERT_OK(feed_create(rig.dataset, rig.features, &options, &feed, &err));
    struct batch *batch = batch_create(rig.features, options.batch_size);
    enum status status;
    while ((status = feed_next(feed, 0, batch, &err)) == STATUS_OK) {
        describe_batch(batch);
    }
    skipped = feed_skipped_rows(feed);
    batch_destroy(batch);
    feed_destroy(feed);
    return status == STATUS_END ? STATUS_OK : status;
}

static enum status read_all(const char *yaml, bool with_labels)
{
    TRY(rig_open(&rig, yaml, with_labels, "s", &err));
    return drain(false);
}

static void assert_refused(const char *yaml, const char *message)
{
    ck_assert_int_eq(read_all(yaml, true), STATUS_INVALID);
    ASSERT_CONTAINS(err.message, message);
}

/* A file's name and content, and the rows that it holds. */
static const char *const readable[][3] = {
    {"d.csv", "y,n,s\n1,2.5,a b\n0,,\n1,-3,c\n", CLEAN_ROWS},
    {"d.tsv", "y\tn\ts\n1\t2.5\ta b\n0\t\t\n1\t-3\tc", CLEAN_ROWS},
    {"d", "y\tn\ts\n+1\t25e-1\ta b\n-1\t0\t\n1.0\t-3.\tc\n", CLEAN_ROWS},
    {"d.txt", "\xef\xbb\xbfy,n,s\r\n1,2.5,a b\r\n0,,\r\r\n1,-3,c\r\n", CLEAN_ROWS},
    {"d.csv", "\ny,n,s\n\n1,2.5,a b\n  \n0,,\n\r\n1,-3,c\n\n", CLEAN_ROWS},
    {"d.csv", "y\tn\ts\n1\t2.5\ta b\n\t\t\n0\t\t\n1\t-3\tc\n\t\t\n", CLEAN_ROWS},
    {"d.csv", "s,x,n,x,y\na b,?,2.5,,1\n,?,,,0\nc,?,-3,,1\n", CLEAN_ROWS},
    {"d.csv", "y, n, s\n1, 2.5 , a b \n0, , \n1, \"-3\" ,\"c\"\n", CLEAN_ROWS},
    {"d.tsv", "\"y\"\t\"n\"\t\"s\"\n1\t2.5\t\"a b\"\n0\t\"\"\t\"\"\n1\t-3\t\"c\"\n", CLEAN_ROWS},
    {"d.csv", "y,n,s\n1,1,\"a,\"\"b\"\"\n\nc \"\n0,2,5\" k:v\n0,3,0",
     "1 1 <a,\"b\"\n\nc >, 0 2 <5\" k:v>, 0 3 <0>, "},
    {"d.tsv", "y\tn\ts\n1\t1\t\"a\n0\t2\t\"b\" c\n", "1 1 <\"a>, 0 2 <\"b\" c>, "},
    {"d.csv", "sep=;\nY;N;S\nTRUE;2,5;\"a b\"\nFALSE;NA;null\n;;\nTRUE;-3;c\n",
     "1 2.5 <a b>, 0 0 <null>, 1 -3 <c>, "},
    {"d.csv", "\"Report, 5\n\nRows,3,\ny,n,s\n1,2.5,a b,\n0,?,,\n1,-3,c,\n", CLEAN_ROWS},
    {"d.csv", "y|n|s\r1|2.5|a b\r0||\r1|-3|c\r", CLEAN_ROWS},
    {"d.csv", "y,n,s\n1,1,12345678\n1,1,a text of more than 16 bytes",
     "1 1 <12345678>, 1 1 <a text of more than 16 bytes>, "},
};

START_TEST(ordinary_files_are_read)
{
    rig_write_text(&rig, readable[_i][0], readable[_i][1]);
    ASSERT_OK(read_all(JOB(""), true));
    ck_assert_str_eq(buffer_text(&rows), readable[_i][2]);
}
END_TEST

/* The content of d.csv, the job, and the message. */
static const char *const unreadable[][3] = {
    {"y,n,s\n1,1,\"a\nb\"\n2,1,a\n", JOB(""), "d.csv:4: column 1 (y): the label is '2'"},
    {"y,n,s\n1.5,1,a\n", JOB(""), "the label is '1.5'"},
    {"y,n,s\n,1,a\n", JOB(""), "the label is ''"},
    {"y,n,s\n1,1,a\ny,s,n\n", JOB(""), "d.csv:3: this line is a header"},
    {"y,n,s\n0,1,a\n-1,1,a\n", JOB(", on_error: skip"), "d.csv:3: the file has both"},
    {"y,n,s\n1,abc,a\n", JOB(""), "d.csv:2: column 2 (n): 'abc' is not a finite number"},
    {"y,n,s\n1,inf,a\n", JOB(""), "'inf' is not a finite number"},
    {"y,n,s\n1,4e38,a\n", JOB(""), "'4e38' is not a finite number"},
    {"y,n,s\n1,\"1,5\",a\n", JOB(""), "decimal point"},
    {"y,n,s\n1,1\n", JOB(""), "d.csv:2: the row has 2 cells, but the header names 3"},
    {"y,n,s\n1,1,a,b\n", JOB(""), "quote a cell that holds the delimiter"},
    {"y,n,s\n1,1,\"a\"b\n", JOB(""), "d.csv:2: column 3: a quoted cell does not end"},
    {"y,n,s\n1,1,a\n1,1,\"a\n1,1,b\n", JOB(""), "d.csv:3: a quoted cell is never closed"},
    {"y,n,ss\n", JOB(""), "d.csv:1: the header has no column 's' (data.sparse); the nearest is"},
    {"y,n,s,n\n", JOB(""), "columns 2 and 4 are both named 'n'"},
    {"1,1,a\n", JOB(""), "name its columns in data.columns"},
    {"y,m,t\n1,1,a\n", JOB(", columns: [y, n, s]"), "d.csv:1: this line is a header"},
    {"1,1\n", JOB(", columns: [y, n, s]"), "data.columns names 3 columns"},
    {"1,1\n", JOB(", columns: [y, n]"), "data.columns has no column 's'"},
    {"y;n;s\n1;1,5;a\n1;1.234;a\n", JOB(""), "d.csv:3: column 2 (n): '1.234' is not a finite"},
    {"y,n,s\nyes,1,a\n", JOB(""), "list the positive labels in data.positive"},
    {"y,n,s\nNA,1,a\n", JOB(", positive: yes"), "the label is 'NA'"},
    {"y,n,s,w\n1,1,a,-1\n", JOB(", weight: w"), "column 4 (w): the weight is '-1'"},
    {"y,n,s\n", "data: {train: d.csv, label: y, sparse: [s, Y]}", "column 1 is the label"},
    {"1 3:1 4:1\n", JOB(""), "say so in data.format"},
    {"y,n,s\n", JOB(", format: tsv"), "set data.format to csv"},
    {"\xff\xfey", JOB(""), "UTF-16"},
    {"\x28\xb5\x2f\xfd", JOB(""), "the zstd data is truncated"},
    {"y,n,s\n", JOB(""), "there are no rows"},
    {"", JOB(""), "there are no rows"},
    {"", "data: {train: x.csv, sparse: s}", "x.csv: No such file"},
    {"", "data: {train: 'x*', sparse: s}", "data.train: no file matches"},
};

START_TEST(wrong_files_are_refused_with_place_and_cause)
{
    rig_write_text(&rig, "d.csv", unreadable[_i][0]);
    assert_refused(unreadable[_i][1], unreadable[_i][2]);
}
END_TEST

START_TEST(each_file_of_a_folder_has_its_own_header)
{
    ck_assert_int_eq(mkdir(rig_path(&rig, "d[1]"), 0700), 0);
    rig_write_text(&rig, "d[1]/2.csv", "s,y,n\n,-1,\nc,1,-3\n");
    rig_write_text(&rig, "d[1]/1.tsv", "y\tn\ts\n1\t2.5\ta b\n");
    rig_write_text(&rig, "d[1]/0.csv", "");
    rig_write_text(&rig, "d[1]/_SUCCESS", "not data");
    ASSERT_OK(read_all(JOB(""), true));
    ck_assert_str_eq(buffer_text(&rows), CLEAN_ROWS);
    ASSERT_OK(read_all("data: {train: 'd[1]/*.?sv', label: y, dense: n, sparse: s}", true));
    ASSERT_CONTAINS(buffer_text(&rows), "1 -1.38629 <c>");
    rig_write_text(&rig, "d[1]/3.csv", "y,n\n1,1\n");
    assert_refused(JOB(""), "3.csv:1: the header has no column 's'");
    ck_assert_int_eq(mkdir(rig_path(&rig, "d[1]/00"), 0700), 0);
    rig_write_text(&rig, "d[1]/00/4.csv", "y,n\n1,1\n");
    assert_refused(JOB(""), "00/4.csv:1: the header has no column 's'");
}
END_TEST

START_TEST(rows_to_predict_need_no_label_and_keep_their_place_when_skipped)
{
    rig_write_text(&rig, "d.csv", "s,n\na,1\n,\n");
    ASSERT_OK(read_all(JOB(""), false));
    ck_assert_str_eq(buffer_text(&rows), "9 1 <a>, 9 0 <>, ");
    rig_write_text(&rig, "d.csv", "1,s\n");
    rig_write_text(&rig, "d2.csv", "?,2,b\n");
    ASSERT_OK(read_all(JOB(", columns: [y, n, s]"), false));
    ck_assert_str_eq(buffer_text(&rows), "9 1 <s>, 9 2 <b>, ");
    rig_write_text(&rig, "d2.csv", "?,x,b\n");
    ASSERT_OK(read_all(JOB(", columns: [y, n, s], on_error: skip, max_error_rate: 1"), false));
    ck_assert_str_eq(buffer_text(&rows), "9 1 <s>, skipped, ");
}
END_TEST

START_TEST(gzip_members_join_and_damage_is_never_the_end_of_the_data)
{
    const char *text = readable[0][1];
    rig_append_gzip(&rig, "d.csv", (struct bytes){text, 9});
    struct stat info;
    ck_assert_int_eq(stat(rig.path, &info), 0);
    off_t first_member_bytes = info.st_size;
    rig_append_gzip(&rig, "d.csv", (struct bytes){text + 9, strlen(text) - 9});
    ASSERT_OK(read_all(JOB(""), true));
    ck_assert_str_eq(buffer_text(&rows), CLEAN_ROWS);

    char packed[256] = {0};
    FILE *file = fopen(rig_path(&rig, "d.csv"), "rb");
    size_t size = fread(packed, 1, sizeof packed, file);
    fclose(file);
    for (size_t cut = 2; cut < size; cut++) {
        rig_write(&rig, "d.csv", (struct bytes){packed, cut});
        assert_refused(JOB(""), (off_t)cut == first_member_bytes ? "has 2 cells" : "truncated");
    }
    rig_write(&rig, "d.csv", (struct bytes){packed, size + 1});
    assert_refused(JOB(""), "junk after");
    packed[size - 6] ^= 1;
    rig_write(&rig, "d.csv", (struct bytes){packed, size});
    assert_refused(JOB(""), "damaged");
}
END_TEST

/* A name in the first member's header moves the second, byte by byte, across the end of a read. */
START_TEST(a_gzip_member_may_meet_the_end_of_a_read_anywhere)
{
    const char *text = readable[0][1];
    char packed[2][128];
    size_t sizes[2];
    for (int i = 0; i < 2; i++) {
        const char *name = i == 0 ? "first" : "second";
        rig_append_gzip(&rig, name, (struct bytes){text + 9 * i, i == 0 ? 9 : strlen(text) - 9});
        FILE *file = fopen(rig.path, "rb");
        sizes[i] = fread(packed[i], 1, sizeof packed[i], file);
        fclose(file);
        packed[i][3] |= 8; /* A name follows the ten fixed bytes. */
    }
    for (int name_bytes = (64 << 10) - 120; name_bytes < 64 << 10; name_bytes++) {
        struct buffer file = {0};
        for (int i = 0; i < 2; i++) {
            buffer_append(&file, packed[i], 10);
            buffer_printf(&file, "%0*d%c", i == 0 ? name_bytes : 5, 0, '\0');
            buffer_append(&file, packed[i] + 10, sizes[i] - 10);
        }
        rig_write(&rig, "d.csv", buffer_bytes(&file));
        ASSERT_OK(read_all(JOB(""), true));
        ck_assert_str_eq(buffer_text(&rows), CLEAN_ROWS);
        file.data[file.size - 1 - name_bytes % 8] ^= 1;
        rig_write(&rig, "d.csv", buffer_bytes(&file));
        assert_refused(JOB(""), "damaged");
        buffer_fini(&file);
    }
}
END_TEST

START_TEST(the_line_limit_is_inclusive)
{
    struct buffer text = {0};
    buffer_printf(&text, "y,n,s\n1,1,a\n1,1,%0*d\r\n0,0,z\n", RECORD_BYTES_MAX - 4 + _i, 0);
    rig_write(&rig, "d.csv", buffer_bytes(&text));
    buffer_fini(&text);
    if (_i == 0) {
        ASSERT_OK(read_all(JOB(""), true));
        ck_assert_str_eq(buffer_text(&rows) + rows.size - 13, "0>, 0 0 <z>, ");
    } else {
        assert_refused(JOB(""), "d.csv:3: the line is longer than");
    }
}
END_TEST

START_TEST(quoted_cells_may_span_reads)
{
    struct buffer text = {0};
    struct buffer expected = {0};
    buffer_printf(&text, "y,n,s\n");
    for (int i = 0; i < 30000; i++) {
        buffer_printf(&text, "1,%d,\"\"\"\n%0*d,\"\"\"\r\n", i, 1 + i % 13, 0);
        buffer_printf(&expected, "1 %d <\"\n%0*d,\">, ", i, 1 + i % 13, 0);
    }
    rig_write(&rig, "d.csv", buffer_bytes(&text));
    ASSERT_OK(read_all(JOB(""), true));
    ck_assert(strcmp(buffer_text(&rows), buffer_text(&expected)) == 0);
    buffer_fini(&text);
    buffer_fini(&expected);
}
END_TEST

START_TEST(the_error_rate_is_inclusive_wherever_the_bad_rows_lie)
{
    bool over = _i % 2;
    struct buffer text = {0};
    buffer_printf(&text, "y,n,s\n");
    for (int i = 0; i < 16384; i++) {
        bool bad = (_i < 2 ? i : 16383 - i) < 4096 + over;
        buffer_printf(&text, bad ? "1,x,bad\n" : "1,1,fine\n");
    }
    rig_write(&rig, "d.csv", buffer_bytes(&text));
    buffer_fini(&text);
    const char *job = JOB(", on_error: skip, max_error_rate: 0.25");
    if (over) {
        assert_refused(job, "4097 malformed rows, more than data.max_error_rate (0.25) allows");
    } else {
        ASSERT_OK(read_all(job, true));
        ck_assert_uint_eq(skipped, 4096);
        ck_assert_uint_eq(rows.size, (16384 - 4096) * strlen("1 1 <fine>, "));
    }
}
END_TEST

START_TEST(a_fifo_is_refused_without_waiting_for_a_writer)
{
    ck_assert_int_eq(mkfifo(rig_path(&rig, "d.csv"), 0600), 0);
    assert_refused(JOB(""), "not a regular file");
}
END_TEST

START_TEST(identity_follows_content_and_a_change_under_a_job_is_an_error)
{
    char first[100];
    rig_write_text(&rig, "d.csv", "y,n,s\n1,1,a\n");
    ASSERT_OK(read_all(JOB(""), true));
    snprintf(first, sizeof first, "%s", dataset_identity(rig.dataset));
    rig_fini(&rig);
    rig_init(&rig);
    rig_write_text(&rig, "d.csv", "y,n,s\n1,1,a\n");
    ASSERT_OK(read_all(JOB(""), true));
    ck_assert_str_eq(dataset_identity(rig.dataset), first);
    rig_write_text(&rig, "d.csv", "y,n,s\n1,1,b\n");
    ASSERT_OK(read_all(JOB(""), true));
    ck_assert_str_ne(dataset_identity(rig.dataset), first);
    rig_write_text(&rig, "d.csv", "y,n,s\n");
    ck_assert_int_eq(drain(false), STATUS_INVALID);
    ASSERT_CONTAINS(err.message, "has changed since");
}
END_TEST

START_TEST(a_wild_scale_gets_one_warning_in_training)
{
    int terminal = dup(STDERR_FILENO);
    FILE *log = tmpfile();
    ck_assert(log != NULL && dup2(fileno(log), STDERR_FILENO) >= 0);
    log_open("test");
    rig_write_text(&rig, "d.csv", "y,n,m,s\n1,1000,1001,a\n1,1,2e9,a\n1,-1000,-3e9,a\n");
    const char *job = "data: {train: d.csv, label: y, dense: [n, m], sparse: s, "
                      "dense_transform: none}";
    ASSERT_OK(read_all(job, true));
    ASSERT_OK(drain(true));
    log_open("");
    ck_assert(dup2(terminal, STDERR_FILENO) >= 0);
    char text[1000] = "";
    ck_assert_int_gt(pread(fileno(log), text, sizeof text - 1, 0), 0);
    fclose(log);
    ASSERT_CONTAINS(text, "dense column 'm' has values on a wild scale");
    ck_assert_ptr_eq(strchr(text, '\n'), text + strlen(text) - 1);
}
END_TEST

START_TEST(damaged_text_is_read_or_refused)
{
    for (uint64_t seed = 0; seed < 300; seed++) {
        char text[200];
        size_t size = snprintf(text, sizeof text, "%s", readable[seed % COUNT_OF(readable)][1]);
        for (uint64_t i = 0; i < 2; i++) {
            text[hash_draw(seed, i) % size] = "\",\t\n\r -e.\xff"[hash_draw(seed, 9 + i) % 11];
        }
        rig_write(&rig, "d", (struct bytes){text, size});
        enum status status = read_all(JOB(", on_error: skip, max_error_rate: 0.5"), true);
        ck_assert_msg(status == STATUS_OK || status == STATUS_INVALID, "seed %d", (int)seed);
    }
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, ordinary_files_are_read, 0, COUNT_OF(readable));
    tcase_add_loop_test(tests, wrong_files_are_refused_with_place_and_cause, 0,
                        COUNT_OF(unreadable));
    tcase_add_test(tests, each_file_of_a_folder_has_its_own_header);
    tcase_add_test(tests, rows_to_predict_need_no_label_and_keep_their_place_when_skipped);
    tcase_add_test(tests, gzip_members_join_and_damage_is_never_the_end_of_the_data);
    tcase_add_test(tests, a_gzip_member_may_meet_the_end_of_a_read_anywhere);
    tcase_add_loop_test(tests, the_line_limit_is_inclusive, 0, 2);
    tcase_add_test(tests, quoted_cells_may_span_reads);
    tcase_add_loop_test(tests, the_error_rate_is_inclusive_wherever_the_bad_rows_lie, 0, 4);
    tcase_add_test(tests, a_fifo_is_refused_without_waiting_for_a_writer);
    tcase_add_test(tests, identity_follows_content_and_a_change_under_a_job_is_an_error);
    tcase_add_test(tests, a_wild_scale_gets_one_warning_in_training);
    tcase_add_test(tests, damaged_text_is_read_or_refused);
}
