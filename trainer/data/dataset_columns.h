/* dataset_columns.h: compares the named columns of a dataset's files. Private to data/. */
#pragma once

#include "trainer/data/dataset_files.h"

/* STATUS_INVALID if two files hold different kinds of value in a column that the job uses, or if no
 * file has one of the job's inputs or labels. One that only some files lack is missing there, and
 * is logged.
 */
MUST_USE enum status dataset_check_columns(const struct dataset *dataset, bool is_for_training,
                                           struct error *err);
