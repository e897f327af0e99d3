/* The ledger's rules about time, on a clock that the test turns. */
#include "common/shard/ledger_ranks.h"
#include "test/unit/unit.h"

enum {
    DEADLINE_MS = 8000,
    START_MS = 1000000
};

static struct ledger ledger;
static struct error err;

static enum status join(uint64_t rank, uint64_t token, uint64_t since_ms, uint64_t now_ms)
{
    struct join_request message = {
        .rank = rank, .token = token, .deadline_ms = DEADLINE_MS, .host = "node"};
    return ledger_join(&ledger, &message, START_MS + since_ms, START_MS + now_ms, &err);
}

static enum status admit(uint64_t rank, uint64_t token, uint64_t now_ms)
{
    TRY(ledger_admit(&ledger, &(struct seat){rank, token, 0}, START_MS + now_ms, &err));
    return ledger_check_absence(&ledger, rank, START_MS + now_ms, &err);
}

static void set_up(void)
{
    ASSERT_OK(ledger_init(
        &ledger, &(struct join_request){.trainers = 2, .workers = 1, .sync = 1, .supervised = 1},
        &err));
    ASSERT_OK(ledger_begin_load(&ledger, 1, START_MS, &err));
    ledger_end_load(&ledger, 0, (struct bytes){0});
    ledger_open(&ledger, 1);
    ASSERT_OK(join(0, 10, 0, 0));
}

static void tear_down(void)
{
    ledger_fini(&ledger);
}

START_TEST(a_rank_that_never_comes_is_named_at_the_deadline_and_may_still_come)
{
    ledger_hear(&ledger, &(struct seat){0, 10, 0}, START_MS + DEADLINE_MS);
    ASSERT_OK(admit(0, 10, DEADLINE_MS));
    ck_assert_int_eq(admit(0, 10, DEADLINE_MS + 1), STATUS_UNAVAILABLE);
    ck_assert_str_eq(err.message, "trainer rank 1 has not joined within 8s");
    ASSERT_OK(join(1, 11, DEADLINE_MS + 2, DEADLINE_MS + 2));
    ASSERT_OK(admit(0, 10, DEADLINE_MS + 3));
}
END_TEST

START_TEST(a_slow_rank_that_is_heard_is_never_absent_nor_is_one_that_completed)
{
    ASSERT_OK(join(1, 11, 0, 0));
    ledger_hear(&ledger, &(struct seat){1, 11, 0}, START_MS + 9 * DEADLINE_MS);
    ledger_hear(&ledger, &(struct seat){0, 10, 0}, START_MS + 10 * DEADLINE_MS);
    ASSERT_OK(admit(0, 10, 10 * DEADLINE_MS));
    ck_assert_int_eq(admit(0, 10, 10 * DEADLINE_MS + 1), STATUS_UNAVAILABLE);
    ck_assert_str_eq(err.message, "trainer rank 1 on node has been away for over 8s");
    ASSERT_OK(ledger_complete(&ledger, 1));
    ASSERT_OK(admit(0, 10, 20 * DEADLINE_MS));
}
END_TEST

START_TEST(a_newcomer_waits_to_see_whether_the_holder_lives)
{
    ck_assert_int_eq(join(0, 20, 100, 100), STATUS_AGAIN);
    /* What a dead process had already sent proves nothing. */
    ledger_hear(&ledger, &(struct seat){0, 10, 0}, START_MS + 1100);
    ck_assert_int_eq(join(0, 20, 100, 1100), STATUS_AGAIN);
    ledger_hear(&ledger, &(struct seat){0, 10, 0}, START_MS + 1101);
    ck_assert_int_eq(join(0, 20, 100, 1101), STATUS_INVALID);
    ASSERT_CONTAINS(err.message, "rank 0 is held by a live process on node");
}
END_TEST

START_TEST(a_silent_holder_is_replaced_and_then_refused)
{
    ck_assert_int_eq(join(0, 20, 100, DEADLINE_MS / 2), STATUS_AGAIN);
    ASSERT_OK(join(0, 20, 100, DEADLINE_MS / 2 + 1));
    ck_assert_int_eq(admit(0, 10, DEADLINE_MS / 2 + 2), STATUS_UNAVAILABLE);
    ledger_disconnect(&ledger, &(struct seat){0, 20, 0});
    struct join_request comeback = {.token = 10, .attempt = 5, .rejoin = 1};
    ck_assert_int_eq(ledger_join(&ledger, &comeback, 0, 0, &err), STATUS_UNAVAILABLE);
    ASSERT_CONTAINS(err.message, "has taken over rank 0");
}
END_TEST

START_TEST(the_fetch_barrier_counts_only_the_ranks_that_go_on)
{
    ck_assert_int_eq(ledger_fetch_barrier(&ledger, 0, 0), STATUS_AGAIN);
    ck_assert_int_eq(ledger_batch_barrier(&ledger, 1, 0), STATUS_AGAIN);
    ASSERT_OK(ledger_fetch_barrier(&ledger, 0, 0));
    ck_assert(!ledger_claim_step(&ledger));
    ck_assert_int_eq(ledger_batch_barrier(&ledger, 0, 0), STATUS_AGAIN);
    ck_assert(ledger_claim_step(&ledger));
    ledger_end_step(&ledger, 1);
    ck_assert_int_eq(ledger_fetch_barrier(&ledger, 0, 1), STATUS_AGAIN);
    ASSERT_OK(ledger_complete(&ledger, 1));
    ASSERT_OK(ledger_fetch_barrier(&ledger, 0, 1));
}
END_TEST

START_TEST(a_job_advances_once_and_only_when_all_have_completed)
{
    struct advance_request advance = {.old_generation = 1, .epochs = 2};
    ASSERT_OK(ledger_complete(&ledger, 0));
    ck_assert_int_eq(ledger_advance(&ledger, 2, &advance, START_MS, &err), STATUS_INVALID);
    ASSERT_OK(ledger_complete(&ledger, 1));
    ASSERT_OK(ledger_advance(&ledger, 2, &advance, START_MS, &err));
    ASSERT_OK(ledger_complete(&ledger, 1));
    ASSERT_OK(ledger_advance(&ledger, 2, &advance, START_MS, &err));
    ck_assert(ledger.epochs == 2 && !ledger.ranks[0].complete && ledger.ranks[1].complete);
    ck_assert_int_eq(ledger_check_generation(&ledger, 1, &err), STATUS_STALE);
}
END_TEST

START_TEST(a_cut_gives_up_on_a_rank_that_died_between_two_servers)
{
    ASSERT_OK(join(1, 11, 0, 0));
    ck_assert_int_eq(ledger_batch_barrier(&ledger, 0, 0), STATUS_AGAIN);
    ASSERT_OK(ledger_hold(&ledger, 0));
    ASSERT_OK(ledger_begin_cut(&ledger, 1, (struct bytes){(uint64_t[]){1, 1}, 16}, &err));
    ASSERT_OK(ledger_check_cut(&ledger, START_MS + 5000, &err));
    ledger_disconnect(&ledger, &(struct seat){1, 11, 0});
    ASSERT_OK(ledger_check_cut(&ledger, START_MS + 2000, &err));
    ck_assert_int_eq(ledger_check_cut(&ledger, START_MS + 2001, &err), STATUS_IO);
    ASSERT_CONTAINS(err.message, "trainer rank 1 has gone");
}
END_TEST

START_TEST(a_cut_gives_up_on_a_batch_that_no_rank_will_send)
{
    ledger.sync = _i;
    ASSERT_OK(join(1, 11, 0, 0));
    ASSERT_OK(ledger_hold(&ledger, 0));
    ASSERT_OK(ledger_begin_cut(&ledger, 1, (struct bytes){(uint64_t[]){0, 1}, 16}, &err));
    ASSERT_OK(ledger_complete(&ledger, 0));
    ASSERT_OK(ledger_check_cut(&ledger, START_MS, &err));
    ASSERT_OK(ledger_complete(&ledger, 1));
    ck_assert_int_eq(ledger_check_cut(&ledger, START_MS, &err), STATUS_STALE);
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_rank_that_never_comes_is_named_at_the_deadline_and_may_still_come);
    tcase_add_test(tests, a_slow_rank_that_is_heard_is_never_absent_nor_is_one_that_completed);
    tcase_add_test(tests, a_newcomer_waits_to_see_whether_the_holder_lives);
    tcase_add_test(tests, a_silent_holder_is_replaced_and_then_refused);
    tcase_add_test(tests, the_fetch_barrier_counts_only_the_ranks_that_go_on);
    tcase_add_test(tests, a_cut_gives_up_on_a_rank_that_died_between_two_servers);
    tcase_add_loop_test(tests, a_cut_gives_up_on_a_batch_that_no_rank_will_send, 0, 2);
    tcase_add_test(tests, a_job_advances_once_and_only_when_all_have_completed);
}
