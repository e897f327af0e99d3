/* help_text.h: the commands of `trainer`, their flags, and the help for each. A flag's offset is
 * into struct invocation: a bool if it takes no value, a conf_strings if it repeats, and else a
 * text. */
#pragma once

#include "common/conf/help.h"

extern const struct usage trainer_usages[];
