/* paths.h: a file, a glob or a folder, as the files that it stands for. Any thread. */
#pragma once

#include "common/base/error.h"

#include <dirent.h>

/* `path` is valid during the call. */
typedef enum status (*path_visitor)(void *context, const char *path, struct error *err);

/* Visits each file, in byte order of the names, and stops at the first failure. A folder is read to
 * any depth, less the names that start with '.' or '_'. Finding no file is STATUS_INVALID. */
MUST_USE enum status paths_visit(const char *pattern, path_visitor visit, void *context,
                                 struct error *err);

/* For scandir. Hadoop and Spark leave _SUCCESS and .crc files beside their output. */
int paths_is_data_entry(const struct dirent *entry);
/* For scandir. Never the locale's order: all ranks must agree. */
int paths_compare_entries(const struct dirent **a, const struct dirent **b);
