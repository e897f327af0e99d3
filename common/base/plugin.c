#include "common/base/plugin.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *find_beside_program(const char *name, char beside[PATH_MAX])
{
    size_t name_bytes = strlen(name) + 1;
    ssize_t size = readlink("/proc/self/exe", beside, PATH_MAX - name_bytes);
    char *slash = size > 0 ? memrchr(beside, '/', (size_t)size) : NULL;
    if (slash == NULL) {
        return name;
    }
    memcpy(slash + 1, name, name_bytes);
    return access(beside, F_OK) == 0 ? beside : name;
}

void *plugin_open(const char *name, const char *variable)
{
    char beside[PATH_MAX];
    const char *chosen = getenv(variable);
    return dlopen(chosen != NULL && *chosen != '\0' ? chosen : find_beside_program(name, beside),
                  RTLD_NOW | RTLD_LOCAL);
}
