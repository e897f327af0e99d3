/* sweep.h: clearing old checkpoints, and whatever an unfinished save left, out of a directory.
 * Each checkpoint's folder has links of its own to its bases, so none depends on another. Servers
 * that share a disk may all sweep it at once. It waits for the disk. */
#pragma once

#include "common/checkpoint/folder.h"

struct sweep {
    /* Set if every server has a checkpoint of the run `run_id`. In a directory that is marked as
     * replacing, all the others then go. */
    bool has_run;
    uint64_t run_id;
    uint64_t replaced_step; /* Goes however new it is, unless it is 0 or the best. */
    uint64_t keep;          /* Checkpoints to keep, of those up to `newest_step`; 0 keeps all. */
    uint64_t newest_step;   /* Later ones failed to load, and are left for their owner to see. */
    uint64_t best_step;     /* Stays however old it is, unless 0. */
    uint64_t copied_step;   /* Likewise: the newest that has all its copies. */
    uint64_t spared_save;   /* Its rows stay even where its manifest is missing. */
    /* If not empty, a uint64_t for each step to keep, in place of `keep` and `best_step`. Their
     * manifests may lie on other disks only. */
    struct bytes kept_steps;
    bool removes_later; /* Steps after `newest_step` go too, unless they are in `kept_steps`. */

    /* Set by the sweep. */
    uint64_t removed_files, freed_bytes;
};

/* It knows its own files by name, and removes no others. No save may be running. */
MUST_USE enum status sweep_run(struct sweep *sweep, const struct folder *dir, struct error *err);
