/* admin.h: the commands that talk to running servers. Each takes the arguments after its name. */
#pragma once

#include "common/base/error.h"

MUST_USE enum status admin_status(int argc, char **argv, struct error *err);
MUST_USE enum status admin_drop(int argc, char **argv, struct error *err);
