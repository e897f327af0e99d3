/* Which files data.watch takes, and what it remembers, on a clock that the test sets. */
#include "test/unit/data_rig.h"
#include "trainer/data/watch/watcher.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    SETTLE_MS = 5000
};

static struct rig rig;
static struct error err;
static struct watcher watcher;
static struct buffer taken, encoded;
static struct round round_found;
static uint64_t now_ms;

static void watch(const char *pattern)
{
    char yaml[200];
    snprintf(yaml, sizeof yaml, "data: {train: '%s', watch: true}\ncheckpoint: {dir: out}\n",
             pattern);
    ck_assert_int_eq(mkdir(rig_path(&rig, "in"), 0777), 0);
    ck_assert_int_eq(job_load(&rig.job, rig_write_text(&rig, "job.yaml", yaml), NULL, 0, &err),
                     STATUS_OK);
    ck_assert_int_eq(watcher_init(&watcher, &rig.job, &err), STATUS_OK);
}

static void set_up(void)
{
    rig_init(&rig);
    now_ms = 1000000;
}

static void tear_down(void)
{
    watcher_fini(&watcher);
    round_fini(&round_found);
    buffer_fini(&taken);
    buffer_fini(&encoded);
    rig_fini(&rig);
}

/* How many files a scan takes, that much later. */
static size_t scan_after(uint64_t duration_ms)
{
    now_ms += duration_ms;
    round_encode_head(7, &encoded);
    enum status status = watcher_scan(&watcher, now_ms, now_ms / 1000, &taken, &encoded, &err);
    ck_assert_int_eq(round_decode(&round_found, buffer_bytes(&encoded), &err), STATUS_OK);
    ck_assert_int_eq(status, round_found.count > 0 ? STATUS_OK : STATUS_AGAIN);
    return round_found.count;
}

static size_t drop_and_scan(const char *name)
{
    rig_write_text(&rig, name, "label\n1\n");
    ck_assert_uint_eq(scan_after(0), 0);
    return scan_after(SETTLE_MS);
}

static size_t remembered(void)
{
    return taken.size / sizeof(struct taken_file);
}

START_TEST(a_file_is_taken_once_it_has_stood_still)
{
    watch("in");
    rig_write_text(&rig, "in/a", "label\n1\n");
    ck_assert_uint_eq(scan_after(0), 0);
    rig_write_text(&rig, "in/a", "label\n1\n0\n");
    ck_assert_uint_eq(scan_after(SETTLE_MS), 0);
    ck_assert_uint_eq(scan_after(SETTLE_MS - 1), 0);
    ck_assert_uint_eq(scan_after(1), 1);
    ck_assert_uint_eq(round_found.files[0].size, 10);
    ck_assert_uint_eq(scan_after(SETTLE_MS), 0);
}
END_TEST

START_TEST(a_glob_names_files_from_its_last_plain_folder)
{
    watch("in/d*/*.csv");
    ck_assert_int_eq(mkdir(rig_path(&rig, "in/day"), 0777), 0);
    ck_assert_uint_eq(drop_and_scan("in/d.csv"), 0);
    ck_assert_uint_eq(drop_and_scan("in/day/a.txt"), 0);
    ck_assert_uint_eq(drop_and_scan("in/day/_a.csv"), 0);
    ck_assert_uint_eq(drop_and_scan("in/day/a.csv"), 1);
    ck_assert(bytes_equal(round_found.files[0].name, (struct bytes){"day/a.csv", 9}));
}
END_TEST

START_TEST(a_backlog_comes_in_rounds_by_name)
{
    watch("in");
    for (int i = 300; i-- > 0;) {
        char name[16];
        snprintf(name, sizeof name, "in/%03d", i);
        rig_write_text(&rig, name, "label\n1\n");
    }
    ck_assert_uint_eq(scan_after(0), 0);
    ck_assert_uint_eq(scan_after(SETTLE_MS), 256);
    ck_assert_uint_eq(scan_after(0), 44);
    ck_assert_mem_eq(round_found.files[0].name.data, "256", 3);
    ck_assert_uint_eq(scan_after(0), 0);
}
END_TEST

START_TEST(the_record_holds_a_day_of_files_that_have_gone)
{
    watch("in");
    ck_assert_uint_eq(drop_and_scan("in/stays"), 1);
    for (int hour = 0; hour < 100; hour++) {
        char name[16];
        snprintf(name, sizeof name, "in/%d", hour);
        ck_assert_uint_eq(drop_and_scan(name), 1);
        ck_assert_int_eq(unlink(rig_path(&rig, name)), 0);
        ck_assert_uint_eq(scan_after(0), 0);
        now_ms += 3600 * 1000 - SETTLE_MS;
    }
    ck_assert_uint_eq(remembered(), 1 + 24);
}
END_TEST

START_TEST(a_folder_that_was_away_for_days_is_not_trained_again)
{
    watch("in");
    ck_assert_uint_eq(drop_and_scan("in/a"), 1);
    char away[600];
    snprintf(away, sizeof away, "%s", rig_path(&rig, "away"));
    ck_assert_int_eq(rename(rig_path(&rig, "in"), away), 0);
    if (_i == 1) {
        ck_assert_int_eq(mkdir(rig_path(&rig, "in"), 0777), 0); /* A bare mount point. */
    }
    for (int day = 0; day < 3; day++) {
        ck_assert_uint_eq(scan_after(UINT64_C(1000) * WATCHER_MEMORY_S), 0);
    }
    ck_assert_int_eq(rename(away, rig_path(&rig, "in")), 0);
    ck_assert_uint_eq(drop_and_scan("in/b"), 1);
    ck_assert_uint_eq(remembered(), 2);
}
END_TEST

START_TEST(a_list_that_is_cut_inside_a_file_is_refused)
{
    watch("in");
    ck_assert_uint_eq(drop_and_scan("in/a"), 1);
    for (size_t size = 1; size < encoded.size; size++) {
        enum status status = round_decode(&round_found, (struct bytes){encoded.data, size}, &err);
        ck_assert(status == STATUS_CORRUPT || (status == STATUS_OK && round_found.count == 0));
    }
}
END_TEST

START_TEST(only_scans_that_stay_slow_lengthen_the_pause)
{
    watch("in");
    ck_assert_uint_eq(watcher_plan_pause(&watcher, 1), 1000);
    ck_assert_uint_eq(watcher_plan_pause(&watcher, 900), 1000);
    ck_assert_uint_eq(watcher_plan_pause(&watcher, 100), 5000);
    ck_assert_uint_eq(watcher_plan_pause(&watcher, 1), 1000);
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_file_is_taken_once_it_has_stood_still);
    tcase_add_test(tests, a_glob_names_files_from_its_last_plain_folder);
    tcase_add_test(tests, a_backlog_comes_in_rounds_by_name);
    tcase_add_test(tests, the_record_holds_a_day_of_files_that_have_gone);
    tcase_add_loop_test(tests, a_folder_that_was_away_for_days_is_not_trained_again, 0, 2);
    tcase_add_test(tests, a_list_that_is_cut_inside_a_file_is_refused);
    tcase_add_test(tests, only_scans_that_stay_slow_lengthen_the_pause);
}
