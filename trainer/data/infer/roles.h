/* roles.h: fills in what a job leaves to its data: the format, and which columns are inputs. */
#pragma once

#include "trainer/job/job.h"

/* Whether the job lists neither data.dense nor data.sparse. */
bool roles_are_open(const struct job *job);

/* Whether roles_infer would read data: for open roles, or for the width of a dense slot. */
bool roles_need_data(const struct job *job);

/* Call it between job_load and features_create. If it has to, it reads the start of the first
 * training file, and logs what it finds. It sets the job's keys as if the file had given them, so
 * job_describe has them too. */
MUST_USE enum status roles_infer(struct job *job, struct error *err);

/* At the first start of a job that lists its inputs: finds which of them hold lists. It sets
 * data.lists, and puts the parts of a dense list in its place in data.dense. */
MUST_USE enum status roles_find_lists(struct job *job, struct error *err);

/* With `takes_roles`, takes the roles from `settings`, as job_describe wrote them, in place of
 * inferring them. Without, takes only the parts of the dense lists that the job names. */
MUST_USE enum status roles_restore(struct job *job, struct bytes settings, bool takes_roles,
                                   struct error *err);
