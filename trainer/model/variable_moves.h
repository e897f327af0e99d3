/* variable_moves.h: finds where each weight of a changed model lies in the checkpoint. */
#pragma once

#include "trainer/model/model_change.h"

/* Sets `moves` and `affected_variable` from both sides' `columns`. STATUS_INVALID, naming the
 * variable, if one no longer fits its stored weights. */
MUST_USE enum status variable_moves_find(struct model_change *change, struct error *err);
