#include "test/unit/unit.h"
#include "trainer/run/workers/slow_start.h"

START_TEST(it_is_over_after_64_batches_a_worker_counting_those_before_a_restart)
{
    struct slow_start start;
    slow_start_init(&start, 3, 0, 2, 380);
    for (int batch = 0; batch < 2; batch++) {
        ck_assert(!slow_start_is_over(&start));
        slow_start_enter(&start);
        slow_start_leave(&start);
    }
    ck_assert(slow_start_is_over(&start));
    slow_start_fini(&start);
}
END_TEST

START_TEST(a_worker_that_is_held_up_does_not_keep_the_others_out)
{
    struct slow_start start;
    slow_start_init(&start, 2, 0, 1, 0);
    slow_start_enter(&start);
    slow_start_enter(&start);
    ck_assert_uint_eq(start.training, 2);
    slow_start_fini(&start);
}
END_TEST

START_TEST(a_rank_whose_step_has_come_asks_no_server)
{
    struct slow_start start;
    struct error err;
    slow_start_init(&start, 1, 2, 3, 63);
    ck_assert(!start.has_begun);
    slow_start_fini(&start);
    slow_start_init(&start, 1, 2, 3, 64);
    ck_assert_int_eq(slow_start_begin(&start, NULL, NULL, &err), STATUS_OK);
    slow_start_fini(&start);
}
END_TEST

static void *enter(void *start)
{
    slow_start_enter(start);
    return NULL;
}

/* The first worker keeps its turn, and the batches are counted as if others ended. */
START_TEST(the_second_worker_enters_after_32_batches)
{
    struct slow_start start;
    struct thread second;
    struct error err;
    slow_start_init(&start, 2, 0, 1, 0);
    slow_start_enter(&start);
    ck_assert_int_eq(thread_start(&second, "second", enter, &start, &err), STATUS_OK);
    monitor_lock(&start.monitor);
    while (start.training == 1 && start.batches < 32) {
        monitor_wait_ms(&start.monitor, 1);
        start.batches++;
        monitor_notify(&start.monitor);
    }
    ck_assert_uint_eq(start.training, 1);
    /* The batches go on, so it is no stall that lets it in. */
    while (start.training == 1 && start.batches < 63) {
        monitor_wait_ms(&start.monitor, 100);
        start.batches++;
        monitor_notify(&start.monitor);
    }
    ck_assert_uint_eq(start.training, 2);
    monitor_unlock(&start.monitor);
    thread_join(&second);
    slow_start_fini(&start);
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_test(tests, it_is_over_after_64_batches_a_worker_counting_those_before_a_restart);
    tcase_add_test(tests, a_worker_that_is_held_up_does_not_keep_the_others_out);
    tcase_add_test(tests, a_rank_whose_step_has_come_asks_no_server);
    tcase_add_test(tests, the_second_worker_enters_after_32_batches);
}
