/* label_change.h: how a job's labels relate to those of the checkpoint that it starts from. */
#pragma once

#include "trainer/model/model_change.h"

/* The old label whose head this one takes over; the count of them if it is new. */
size_t label_change_old_place(const struct model_change *change, size_t index);
/* Whether a preset goes from one label to several or back, which renames its output layers. */
bool label_change_renames_outputs(const struct model_change *change);
/* Whether each label that stays is computed as it was. It needs both sides' `columns`. */
bool label_change_keeps_heads(const struct model_change *change);
/* Names the labels that are new or gone. */
void label_change_log(const struct job_data *now, const struct job_data *old);
