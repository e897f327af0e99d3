/* usage.h: the commands of `pserver`, their flags, and the help for each. */
#pragma once

#include "common/conf/help.h"

extern const struct usage pserver_usages[];
