/* What the host asks of the GPUs, and how much of its time goes into asking. */
#include "test/emulation/emulation.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static const char *const names[COUNTER_COUNT] = {
    "launches", "waits", "bytes_up", "bytes_down", "allocations", "collectives", "nccl_loads"};
static atomic_size_t counts[COUNTER_COUNT];

/* CPU time of the threads that launch, and of the whole process. It runs from the first step's wait
 * after the last allocation to the last wait, so it leaves out the steps in which buffers grow. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static double driver_s, first_process_s, last_process_s;
static _Thread_local bool has_launched;
static _Thread_local double waited_s;

static double cpu_seconds(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void note_times(void)
{
    double now_s = cpu_seconds(CLOCK_THREAD_CPUTIME_ID);
    pthread_mutex_lock(&lock);
    driver_s += waited_s > 0 && first_process_s > 0 ? now_s - waited_s : 0;
    last_process_s = cpu_seconds(CLOCK_PROCESS_CPUTIME_ID);
    first_process_s = first_process_s > 0 ? first_process_s : last_process_s;
    pthread_mutex_unlock(&lock);
    waited_s = now_s;
}

static void forget_times(void)
{
    pthread_mutex_lock(&lock);
    driver_s = first_process_s = last_process_s = 0;
    pthread_mutex_unlock(&lock);
}

void emulation_count(enum emulation_counter counter, size_t amount)
{
    counts[counter] += amount;
    has_launched |= counter == COUNT_LAUNCHES;
    if (counter == COUNT_WAITS && has_launched) {
        note_times();
    } else if (counter == COUNT_ALLOCATIONS) {
        forget_times();
    }
}

__attribute__((destructor)) static void write_counts(void)
{
    const char *path = getenv("SHERD_EMULATED_COUNTS");
    FILE *file = path == NULL ? NULL : fopen(path, "w");
    if (file == NULL) {
        return;
    }
    fprintf(file, "{\"driver_seconds\": %.6f, \"host_seconds\": %.6f", driver_s,
            last_process_s - first_process_s);
    for (size_t i = 0; i < COUNTER_COUNT; i++) {
        fprintf(file, ", \"%s\": %zu", names[i], (size_t)counts[i]);
    }
    fprintf(file, "}\n");
    fclose(file);
}
