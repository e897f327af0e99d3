/* watched_files.h: the folder or glob that data.watch watches, as the files now in it. Any thread.
 */
#pragma once

#include "common/base/memory.h"
#include "trainer/data/input/paths.h"

/* Sets `root` to what every path under `pattern` starts with: the folder, or the glob's leading
 * folders. The rest of a path is the file's name, which is the same wherever the root is mounted.
 * STATUS_INVALID if there is no such folder. */
MUST_USE enum status watched_files_root(const char *pattern, struct buffer *root,
                                        struct error *err);

/* As paths_visit, but it goes into folders, leaves out hidden and temporary names at every level,
 * and may find nothing. If a folder cannot be listed, it visits the rest and returns STATUS_IO. */
MUST_USE enum status watched_files_visit(const char *pattern, path_visitor visit, void *context,
                                         struct error *err);
