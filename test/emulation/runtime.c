/* The emulated GPUs, their settings and their errors. */
#include "test/emulation/emulation.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local int current_device;
static atomic_long calls_until_failure;

static pthread_mutex_t fault_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool faulted;
static char fault_message[256];

long emulation_fail_call(long countdown)
{
    return atomic_exchange(&calls_until_failure, countdown);
}

cudaError_t emulation_enter(void)
{
    long left = calls_until_failure;
    while (left > 0 && !atomic_compare_exchange_weak(&calls_until_failure, &left, left - 1)) {
    }
    return left == 1 || faulted ? cudaErrorUnknown : cudaSuccess;
}

cudaError_t emulation_fault(const char *format, ...)
{
    pthread_mutex_lock(&fault_lock);
    if (!faulted) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(fault_message, sizeof fault_message, format, arguments);
        va_end(arguments);
        faulted = true;
    }
    pthread_mutex_unlock(&fault_lock);
    return cudaErrorUnknown;
}

bool emulation_has_faulted(void)
{
    return faulted;
}

bool emulation_plants(const char *name)
{
    const char *planted = getenv("SHERD_EMULATED_FAULT");
    return planted != NULL && strcmp(planted, name) == 0;
}

size_t emulation_setting(const char *variable, size_t fallback)
{
    const char *text = getenv(variable);
    return text == NULL ? fallback : strtoull(text, NULL, 10);
}

int emulation_device(void)
{
    return current_device;
}

int emulation_capability(void)
{
    return (int)emulation_setting("SHERD_EMULATED_CAPABILITY", 90);
}

static int device_count(void)
{
    size_t count = emulation_setting("SHERD_EMULATED_GPUS", 4);
    return (int)MIN_OF(count, EMULATED_GPUS_MAX);
}

const char *cudaGetErrorString(cudaError_t error)
{
    switch (error) {
    case cudaErrorMemoryAllocation:
        return "out of memory";
    case cudaErrorInsufficientDriver:
        return "no driver is emulated";
    default:
        return faulted ? fault_message : "a planted failure";
    }
}

cudaError_t cudaGetDeviceCount(int *count)
{
    if (device_count() == 0) {
        return cudaErrorInsufficientDriver; /* As CUDA does, it leaves the count unwritten. */
    }
    *count = device_count();
    return emulation_enter();
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device)
{
    if (device < 0 || device >= device_count()) {
        return emulation_fault("there is no GPU %d", device);
    }
    int capability = emulation_capability();
    *value = attribute == cudaDevAttrComputeCapabilityMajor ? capability / 10 : capability % 10;
    return emulation_enter();
}

cudaError_t cudaSetDevice(int device)
{
    if (device < 0 || device >= device_count()) {
        return emulation_fault("there is no GPU %d", device);
    }
    current_device = device;
    return emulation_enter();
}
