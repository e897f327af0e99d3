/* plugin.h: finds the shared libraries that are loaded on demand. Any thread. */
#pragma once

/* dlopen, of the file that the environment's `variable` names; or else of `name` beside the
 * program, or wherever the system finds it. After NULL, dlerror tells why. */
void *plugin_open(const char *name, const char *variable);
