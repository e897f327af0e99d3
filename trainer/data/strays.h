/* strays.h: tells a watched folder's data from the other files that come to lie there, such as a
 * schema or a README. Any thread, under stall_run.
 *
 * A file is stray if nothing at its start is a row with the job's label, or if it has a column for
 * none of the inputs. Any other is data, whatever is wrong with it, and reading it reports that. */
#pragma once

#include "trainer/data/input/watched_files.h"
#include "trainer/job/job.h"

/* If it is, `cause` says why, and names it. Before the job `knows_inputs`, rows are judged by
 * their labels alone. */
bool stray_is(const struct job *job, bool knows_inputs, const char *path, uint64_t size,
              struct error *cause);
/* Whether its name is that of a file of rows. Where a job begins with such a stray and no data, the
 * fault is more likely the job's. */
bool stray_is_named_as_data(const char *path);

/* As watched_files_visit on data.train, less the strays, which it logs if it is to `warn`.
 * STATUS_INVALID if there are only strays, and one is named as data. */
MUST_USE enum status strays_visit_data(const struct job *job, bool knows_inputs, bool warns,
                                       path_visitor visit, void *context, struct error *err);
