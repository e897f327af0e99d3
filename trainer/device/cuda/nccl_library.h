/* nccl_library.h: NCCL's functions. The library is hundreds of megabytes, and one GPU alone does
 * without it, so it is loaded at the first need. Any thread. */
#pragma once

#include "common/base/error.h"

#include <nccl.h>

/* clang-format off */
#define NCCL_FUNCTIONS(X)                                                                          \
    X(AllReduce) X(Broadcast) X(CommAbort) X(CommDestroy) X(CommFinalize) X(CommGetAsyncError)     \
    X(CommInitRankConfig) X(GetErrorString) X(GetLastError) X(GetUniqueId) X(GroupEnd)             \
    X(GroupStart) X(Reduce)
/* clang-format on */

#define NCCL_MEMBER(name) __typeof__(nccl##name) *(name);
struct nccl_library {
    NCCL_FUNCTIONS(NCCL_MEMBER)
};

/* Set once nccl_load has succeeded. */
extern struct nccl_library nccl;

/* The file that SHERD_NCCL_LIBRARY names, or else libnccl.so.2 beside the executable or on the
 * library path. STATUS_INVALID if there is none, or if it is too old. */
MUST_USE enum status nccl_load(struct error *err);
