/* cuBLAS is hundreds of megabytes, so only a job that asks for a GPU loads it. */
#include "common/base/plugin.h"
#include "trainer/device/device.h"

#include <dlfcn.h>

enum status device_load_cuda(const struct device_ops **ops, struct error *err)
{
    void *library = plugin_open("libsherd_cuda.so", "SHERD_CUDA_LIBRARY");
    if (library == NULL) {
        return FAIL(err, STATUS_INVALID,
                    "train.device is cuda, but the CUDA library does not load: %s. Build it with "
                    "`make cuda`, which needs CUDA 11.8 or later, cuBLAS and NCCL, or name it in "
                    "SHERD_CUDA_LIBRARY",
                    dlerror());
    }
    const int *interface = dlsym(library, "sherd_cuda_interface");
    *ops = dlsym(library, "sherd_cuda_ops");
    if (interface == NULL || *interface != DEVICE_INTERFACE || *ops == NULL) {
        dlclose(library);
        return FAIL(err, STATUS_INVALID,
                    "the library that was found is not the CUDA library of this version of sherd");
    }
    return STATUS_OK;
}
