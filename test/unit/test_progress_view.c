#include "common/base/log.h"
#include "test/unit/unit.h"
#include "trainer/report/progress_view.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

static const char *line_for(const struct progress_figures *ranks, size_t rank_count)
{
    static char line[600];
    FILE *log = tmpfile();
    int saved = dup(STDERR_FILENO);
    dup2(fileno(log), STDERR_FILENO);
    log_open("t");
    progress_view_show(&(struct progress_view){0}, ranks, rank_count);
    dup2(saved, STDERR_FILENO);
    close(saved);
    rewind(log);
    line[fread(line, 1, sizeof line - 1, log)] = '\0';
    fclose(log);
    return line;
}

START_TEST(the_figures_are_those_of_all_ranks_together)
{
    struct progress_figures ranks[] = {
        {false, 1, 0, 3000, 1, 150, 300, 0.8, "", ""},
        {true, 0.5, 2, 1000, 2, 10, 100, 0.6, "", ""},
        {true, 0, NAN, 0, 2, 0, 0, NAN, "", ""}, /* It has no virtual worker. */
    };
    ck_assert_str_eq(line_for(ranks, 3),
                     "t:  75%  2000 rows/s  loss 0.4000  AUC 0.7500  2s left\n");
    snprintf(ranks[2].stall, sizeof ranks[2].stall, "waiting for data");
    ck_assert_str_eq(line_for(ranks, 3), "t:  75%  waiting for data\n");
    ck_assert_str_eq(line_for(ranks, 1), "");
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_test(tests, the_figures_are_those_of_all_ranks_together);
}
