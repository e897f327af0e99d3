/* Device and pinned memory. A device address is one that no process can map, so host code that
 * reads through it crashes. Behind it lies a heap block, whose bounds AddressSanitizer guards. */
#include "test/emulation/emulation.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
    PINNED = -1 /* In place of a device's number. */
};

struct allocation {
    struct allocation *next;
    uintptr_t address;
    char *memory;
    size_t bytes;
    int device;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct allocation *allocations;
static uintptr_t next_address = (uintptr_t)1 << 62 | (uintptr_t)1 << 54;

static size_t bytes_in_use(int device)
{
    size_t bytes = 0;
    for (const struct allocation *at = allocations; at != NULL; at = at->next) {
        bytes += at->device == device ? at->bytes : 0;
    }
    return bytes;
}

static cudaError_t allocate(void **out, size_t bytes, int device)
{
    if (emulation_enter() != cudaSuccess) {
        return cudaErrorUnknown;
    }
    emulation_count(COUNT_ALLOCATIONS, 1);
    size_t limit = emulation_setting("SHERD_EMULATED_BYTES", (size_t)1 << 30);
    pthread_mutex_lock(&lock);
    bool fits =
        device == PINNED ? !emulation_plants("no_pinning") : bytes + bytes_in_use(device) <= limit;
    bool runs = emulation_schedule() != SCHEDULE_NEVER;
    struct allocation *allocation = fits ? malloc(sizeof *allocation) : NULL;
    char *memory = allocation != NULL ? calloc(bytes, 1) : NULL;
    if (memory == NULL) {
        free(allocation);
    } else {
        /* As floats these are NaN, so that unset memory shows. */
        memset(memory, 0xff, runs ? bytes : 0);
        uintptr_t address = device == PINNED ? (uintptr_t)memory : next_address;
        *allocation = (struct allocation){allocations, address, memory, bytes, device};
        allocations = allocation;
        next_address += round_up(bytes, 256) + 256;
        *out = (void *)address;
    }
    pthread_mutex_unlock(&lock);
    return memory == NULL ? cudaErrorMemoryAllocation : cudaSuccess;
}

cudaError_t cudaMalloc(void **out, size_t bytes)
{
    return allocate(out, bytes, emulation_device());
}

cudaError_t cudaMallocHost(void **out, size_t bytes)
{
    return allocate(out, bytes, PINNED);
}

static cudaError_t release(void *address, bool pinned)
{
    if (address == NULL) {
        return cudaSuccess;
    }
    cudaError_t result = cudaDeviceSynchronize();
    pthread_mutex_lock(&lock);
    struct allocation **link = &allocations;
    while (*link != NULL && (*link)->address != (uintptr_t)address) {
        link = &(*link)->next;
    }
    struct allocation *found = *link;
    if (found == NULL || (found->device == PINNED) != pinned) {
        result = emulation_fault("%p was not allocated in the way that it is freed", address);
    } else {
        *link = found->next;
        free(found->memory);
        free(found);
    }
    pthread_mutex_unlock(&lock);
    return result;
}

cudaError_t cudaFree(void *address)
{
    return release(address, false);
}

cudaError_t cudaFreeHost(void *address)
{
    return release(address, true);
}

static void *resolve(const void *address, size_t bytes, int device)
{
    pthread_mutex_lock(&lock);
    const struct allocation *at = allocations;
    /* The end of one allocation may be the start of the next. */
    while (at != NULL && (uintptr_t)address - at->address >= at->bytes + (bytes == 0)) {
        at = at->next;
    }
    char *memory = NULL;
    if (at == NULL || (at->device == PINNED) != (device == PINNED)) {
        emulation_fault("%p is not %s memory", address, device == PINNED ? "pinned" : "device");
    } else if (at->device != device) {
        emulation_fault("memory of GPU %d is used on GPU %d", at->device, device);
    } else if (bytes > at->address + at->bytes - (uintptr_t)address) {
        emulation_fault("%zu bytes at %p run past their allocation", bytes, address);
    } else {
        memory = at->memory + ((uintptr_t)address - at->address);
    }
    pthread_mutex_unlock(&lock);
    return memory;
}

void *emulation_resolve(const void *address, size_t bytes)
{
    return resolve(address, bytes, emulation_device());
}

struct transfer {
    void *to;
    const void *from; /* NULL to fill with `value`. */
    int value;
    size_t bytes;
};

static bool run_transfer(void *state)
{
    const struct transfer *transfer = state;
    if (transfer->from == NULL) {
        memset(transfer->to, transfer->value, transfer->bytes);
    } else {
        memcpy(transfer->to, transfer->from, transfer->bytes);
    }
    return true;
}

/* CUDA would take pageable memory too, but would then make the host wait. */
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    bool up = kind == cudaMemcpyHostToDevice;
    struct transfer transfer = {.to = resolve(to, bytes, up ? emulation_device() : PINNED),
                                .bytes = bytes};
    transfer.from = resolve(from, bytes, up ? PINNED : emulation_device());
    emulation_count(up ? COUNT_BYTES_UP : COUNT_BYTES_DOWN, bytes);
    return emulation_enqueue(stream, run_transfer, &transfer, sizeof transfer);
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream)
{
    struct transfer transfer = {.to = emulation_resolve(to, bytes), .value = value, .bytes = bytes};
    return emulation_enqueue(stream, run_transfer, &transfer, sizeof transfer);
}
