#include "trainer/device/cuda/nccl_library.h"

#include "common/base/plugin.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>

enum {
    /* Before 2.19.1 it is unsafe to abort a communicator from another thread than its own. */
    VERSION_MIN = 21901,
    /* From 2.9 on, a version's number has two digits for each of its last two parts. */
    VERSION_OF_FIVE_DIGITS = 20900
};

struct nccl_library nccl;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static enum status outcome;
static struct error cause;

static enum status check_version(void *library, struct error *err)
{
    __typeof__(ncclGetVersion) *get_version = dlsym(library, "ncclGetVersion");
    int version = 0;
    if (get_version == NULL || get_version(&version) != ncclSuccess) {
        return FAIL(err, STATUS_INVALID, "the library that was found is not NCCL");
    }
    int major = version < VERSION_OF_FIVE_DIGITS ? 1000 : 10000;
    return version >= VERSION_MIN
               ? STATUS_OK
               : FAIL(err, STATUS_INVALID,
                      "NCCL %d.%d.%d cannot safely give up a collective whose peer has died; "
                      "install 2.19.1 or later",
                      version / major, version % major / 100, version % 100);
}

static enum status load(struct error *err)
{
    void *library = plugin_open("libnccl.so.2", "SHERD_NCCL_LIBRARY");
    if (library == NULL) {
        return FAIL(err, STATUS_INVALID,
                    "several GPUs in sync mode, and train.dense_sync: nccl, need NCCL, which does "
                    "not load: %s. Put it on the library path, or name it in SHERD_NCCL_LIBRARY",
                    dlerror());
    }
    TRY(check_version(library, err));
    bool is_whole = true;
#define FIND(name) is_whole &= (nccl.name = dlsym(library, "nccl" #name)) != NULL;
    NCCL_FUNCTIONS(FIND)
    return is_whole ? STATUS_OK : FAIL(err, STATUS_INVALID, "NCCL lacks one of its functions");
}

static void load_once(void)
{
    outcome = load(&cause);
}

enum status nccl_load(struct error *err)
{
    pthread_once(&once, load_once);
    if (outcome != STATUS_OK) {
        *err = cause;
    }
    return outcome;
}
