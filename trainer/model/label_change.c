#include "trainer/model/label_change.h"

#include "common/base/log.h"

size_t label_change_old_place(const struct model_change *change, size_t index)
{
    const struct job_data *now = &change->setup->job->data;
    const struct job_data *old = &change->old_job.data;
    return now->labels.count == 1 && old->labels.count == 1
               ? 0
               : labels_find(old, now->labels.items[index]);
}

bool label_change_renames_outputs(const struct model_change *change)
{
    return change->setup->job->model.layers.count == 0 && change->old_job.model.layers.count == 0 &&
           (change->old.features->label_count == 1) != (change->now.features->label_count == 1);
}

bool label_change_keeps_heads(const struct model_change *change)
{
    const uint64_t *old = change->old.columns.head_formulas;
    const uint64_t *now = change->now.columns.head_formulas;
    size_t old_count = change->old.features->label_count;
    size_t count = change->now.features->label_count;
    if (old_count == 0 || count == 0) {
        return old[0] == now[0];
    }
    for (size_t i = 0; !label_change_renames_outputs(change) && i < count; i++) {
        size_t place = label_change_old_place(change, i);
        if (place < old_count && old[place] != now[i]) {
            return false;
        }
    }
    return true;
}

void label_change_log(const struct job_data *now, const struct job_data *old)
{
    if (now->labels.count == 1 && old->labels.count == 1) {
        if (labels_find(old, now->labels.items[0]) != 0) {
            log_warning("the checkpoint's model predicts '%s', and this job's '%s'",
                        old->labels.items[0], now->labels.items[0]);
        }
        return;
    }
    for (size_t i = 0; i < now->labels.count; i++) {
        if (labels_find(old, now->labels.items[i]) == old->labels.count) {
            log_info("new label: %s", now->labels.items[i]);
        }
    }
    for (size_t i = 0; i < old->labels.count; i++) {
        if (labels_find(now, old->labels.items[i]) == now->labels.count) {
            log_warning("the job leaves out the checkpoint's label '%s'", old->labels.items[i]);
        }
    }
}
