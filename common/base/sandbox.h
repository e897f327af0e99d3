/* sandbox.h: explains the limits that the units in conf/systemd put on files. Any thread. */
#pragma once

#include "common/base/error.h"

#include <stdbool.h>

/* Whether one of those units runs this process. They set SHERD_SERVICE. */
bool sandbox_is_service(void);

/* STATUS_INVALID, naming `setting`, if the folder could not be made or written, or would vanish
 * with the unit. It makes nothing. */
MUST_USE enum status sandbox_check_output(const char *setting, const char *folder,
                                          struct error *err);

/* In a service, adds the remedy to a failure that the unit's limits may have caused. */
void sandbox_explain(struct error *err);
