#include "trainer/data/arrow/load.h"

#include "common/base/plugin.h"

#include <dlfcn.h>

enum status arrow_load(const char *path, const struct arrow_ops **ops, struct error *err)
{
    void *library = plugin_open("libsherd_arrow.so", "SHERD_ARROW_LIBRARY");
    if (library == NULL) {
        return FAIL(err, STATUS_INVALID,
                    "%s needs sherd's Arrow library, which does not load: %s. Build it with "
                    "`scripts/deps arrow && make`, or name it in SHERD_ARROW_LIBRARY",
                    path, dlerror());
    }
    *ops = dlsym(library, "sherd_arrow_ops");
    if (*ops == NULL || (*ops)->interface != ARROW_INTERFACE) {
        return FAIL(err, STATUS_INVALID,
                    "%s needs the Arrow library of this version of sherd; build it with `make`",
                    path);
    }
    return STATUS_OK;
}
