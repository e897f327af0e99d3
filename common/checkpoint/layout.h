/* layout.h: the names under a checkpoint's directory.
 *
 *   .lock-<i>                           held by server i of the run that writes here
 *   .replacing                          there while one run's checkpoints give way to another's
 *   .vanished                           keeps a job that lost its checkpoints from starting again
 *   previous/                           the model that was replaced last, laid out likewise
 *   step-<n>/manifest                   written last
 *   step-<n>/manifest-<save>-<i>.tmp    becomes the manifest, or a copy of rows, by a rename
 *   step-<n>/.damaged-<i>               this disk's copy of share i is to be replaced
 *   step-<n>/<table>_<i>/rows-<save>    share i of a table, or one file of its chain */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MANIFEST_NAME "manifest"
#define REPLACING_NAME ".replacing"
#define VANISHED_NAME ".vanished"
#define PREVIOUS_NAME "previous"

struct file_name {
    char text[96];
};

struct file_name lock_name(size_t shard);
struct file_name step_name(uint64_t step);
struct file_name temporary_name(uint64_t save_id, size_t shard);
struct file_name damage_mark_name(size_t shard);
struct file_name share_name(const char *table, size_t shard);
struct file_name rows_name(uint64_t save_id);

/* Each accepts only what the function above would have written. */
bool is_lock_name(const char *name);
bool is_step_name(const char *name, uint64_t *step);
bool is_temporary_name(const char *name);
bool is_damage_mark_name(const char *name);
bool is_share_name(const char *name);
bool is_rows_name(const char *name, uint64_t *save_id);
