/* Fills one table on one server through libsherd, and times it. scale.py runs it.
 *
 *     scale_driver PID ADDRESS ROWS IDS PRECISION MAX_ROWS TTL
 *
 * It sends IDS new ids. At a tenth of ROWS, and at ROWS, it looks up random ones among them. The
 * job is left on the server, whose memory can then be read. PID is the server's process. */
#include "common/base/hash.h"
#include "common/client/sherd.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum {
    DIM = 8,
    REQUEST_IDS = 40000,
    LOOKUP_REQUESTS = 301
};

static uint64_t ids[REQUEST_IDS];
static float values[REQUEST_IDS * DIM];

static clockid_t server_clock;

static double read_clock(clockid_t clock)
{
    struct timespec now = {0};
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static void check(enum sherd_status status, const struct sherd_error *err)
{
    if (status != SHERD_OK) {
        fprintf(stderr, "scale_driver: %s\n", err->message);
        exit(1);
    }
}

static int compare_doubles(const void *left, const void *right)
{
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

/* By the median request, one at a time. */
static double lookups_per_s(sherd_client *client, uint64_t rows)
{
    struct sherd_error err;
    double seconds[LOOKUP_REQUESTS];
    for (size_t request = 0; request < LOOKUP_REQUESTS; request++) {
        for (size_t i = 0; i < REQUEST_IDS; i++) {
            ids[i] = hash_mix(hash_draw(request, i) % rows);
        }
        struct sherd_rows wanted = {0, ids, REQUEST_IDS, values};
        double start_s = read_clock(CLOCK_MONOTONIC);
        check(sherd_handle_wait(sherd_async_prefetch_var(client, &wanted, 1, 0), &err), &err);
        seconds[request] = read_clock(CLOCK_MONOTONIC) - start_s;
    }
    qsort(seconds, LOOKUP_REQUESTS, sizeof *seconds, compare_doubles);
    return REQUEST_IDS / seconds[LOOKUP_REQUESTS / 2];
}

struct growth {
    uint64_t ids, requests;
    double seconds, slowest_s, slowest_cpu_s;
};

static void grow(sherd_client *client, struct growth *growth, uint64_t until)
{
    struct sherd_error err;
    for (size_t i = 0; i < (size_t)REQUEST_IDS * DIM; i++) {
        values[i] = hash_signed_unit(hash_mix(i));
    }
    while (growth->ids < until) {
        struct sherd_gradient gradient = {0, ids, 0, values};
        while (gradient.count < REQUEST_IDS && growth->ids < until) {
            ids[gradient.count++] = hash_mix(growth->ids++);
        }
        double start_s = read_clock(CLOCK_MONOTONIC);
        double cpu_before_s = read_clock(server_clock);
        sherd_handle *send = sherd_async_send_var(client, 0, growth->requests++, &gradient, 1, 0);
        check(sherd_handle_wait(send, &err), &err);
        double seconds = read_clock(CLOCK_MONOTONIC) - start_s;
        growth->seconds += seconds;
        growth->slowest_s = fmax(growth->slowest_s, seconds);
        growth->slowest_cpu_s =
            fmax(growth->slowest_cpu_s, read_clock(server_clock) - cpu_before_s);
    }
}

int main(int argc, char **argv)
{
    uint64_t rows = argc == 8 ? strtoull(argv[3], NULL, 10) : 0;
    if (rows < 10 || clock_getcpuclockid((pid_t)strtol(argv[1], NULL, 10), &server_clock) != 0) {
        fprintf(stderr, "usage: scale_driver PID ADDRESS ROWS IDS PRECISION MAX_ROWS TTL\n");
        return 2;
    }
    struct sherd_var var = {.name = "rows",
                            .dim = DIM,
                            .init_range = 0.01,
                            .optimizer = SHERD_ROWWISE_ADAGRAD,
                            .lr = 0.05,
                            .precision = (enum sherd_precision)strtoul(argv[5], NULL, 10),
                            .max_rows = strtoull(argv[6], NULL, 10),
                            .ttl = strtoull(argv[7], NULL, 10)};
    struct sherd_options options = {.job = "scale",
                                    .servers = (const char *[]){argv[2]},
                                    .server_count = 1,
                                    .vars = &var,
                                    .var_count = 1};
    struct sherd_error err;
    sherd_client *client;
    check(sherd_client_open(&options, &client, &err), &err);
    struct growth growth = {0};
    grow(client, &growth, rows / 10);
    double small_rate = lookups_per_s(client, growth.ids);
    grow(client, &growth, rows);
    double full_rate = lookups_per_s(client, growth.ids);
    grow(client, &growth, strtoull(argv[4], NULL, 10));
    printf("{\"small_rate\": %.0f, \"full_rate\": %.0f, \"new_rate\": %.0f, \"slowest_s\": %f, "
           "\"slowest_cpu_s\": %f}\n",
           small_rate, full_rate, (double)growth.ids / growth.seconds, growth.slowest_s,
           growth.slowest_cpu_s);
    sherd_client_close(client);
    return 0;
}
