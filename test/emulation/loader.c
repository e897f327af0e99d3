/* The linker sends the device's plugin_open here, since the emulated NCCL lies in its own library.
 */
#include "test/emulation/emulation.h"

#include <dlfcn.h>

void *emulation_open_nccl(const char *name, const char *variable) __asm__("__wrap_plugin_open");

void *emulation_open_nccl(const char *name, const char *variable)
{
    static const char within = 0;
    Dl_info self;
    (void)name;
    (void)variable;
    emulation_count(COUNT_NCCL_LOADS, 1);
    ASSERT(dladdr(&within, &self) != 0);
    return dlopen(emulation_plants("no_nccl") ? "/nowhere/libnccl.so.2" : self.dli_fname, RTLD_NOW);
}
