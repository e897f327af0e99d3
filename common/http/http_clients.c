#include "common/http/http_clients.h"

#include "common/base/clock.h"

#include <sys/socket.h>

enum {
    /* A known client that has kept the server waiting this long gives way to a new one. */
    CROWDED_PATIENCE_MS = 1000
};

void http_clients_init(struct http_clients *clients)
{
    monitor_init(&clients->monitor);
    TAILQ_INIT(&clients->all);
}

void http_clients_fini(struct http_clients *clients)
{
    monitor_fini(&clients->monitor);
}

void http_client_enter(struct http_client *client, enum client_phase phase)
{
    /* In this order, no thread sees the new phase with the time of the old. */
    atomic_store_explicit(&client->since_ms, clock_ms(), memory_order_release);
    atomic_store_explicit(&client->phase, phase, memory_order_release);
}

static uint64_t waited_ms(const struct http_client *client, uint64_t now_ms)
{
    uint64_t since_ms = client->since_ms;
    return now_ms > since_ms ? now_ms - since_ms : 0;
}

static void unlist(struct http_clients *clients, struct http_client *client)
{
    TAILQ_REMOVE(&clients->all, client, list);
    --*(client->is_known ? &clients->known_count : &clients->stranger_count);
    client->is_dropped = true;
}

static void drop(struct http_clients *clients, struct http_client *client, _Atomic uint64_t *count)
{
    shutdown(client->fd, SHUT_RDWR);
    unlist(clients, client);
    ++*count;
}

/* The oldest stranger that has not finished asking, else the oldest. */
static struct http_client *find_least_missed(const struct http_clients *clients)
{
    struct http_client *oldest = NULL;
    for (struct http_client *client = TAILQ_FIRST(&clients->all); client != NULL;
         client = TAILQ_NEXT(client, list)) {
        if (!client->is_known && client->phase <= CLIENT_ASKING) {
            return client;
        }
        oldest = oldest == NULL && !client->is_known ? client : oldest;
    }
    return oldest;
}

void http_clients_add(struct http_clients *clients, struct http_client *client, int fd)
{
    client->fd = fd;
    http_client_enter(client, CLIENT_IDLE);
    monitor_lock(&clients->monitor);
    struct http_client *dropped =
        clients->stranger_count < clients->count_max ? NULL : find_least_missed(clients);
    if (dropped != NULL) {
        drop(clients, dropped, &clients->crowded_out);
    }
    TAILQ_INSERT_TAIL(&clients->all, client, list);
    clients->stranger_count++;
    monitor_unlock(&clients->monitor);
}

void http_clients_remove(struct http_clients *clients, struct http_client *client)
{
    monitor_lock(&clients->monitor);
    if (!client->is_dropped) {
        unlist(clients, client);
    }
    monitor_unlock(&clients->monitor);
}

static void drop_slowest_known(struct http_clients *clients)
{
    uint64_t now_ms = clock_ms();
    uint64_t longest_ms = CROWDED_PATIENCE_MS;
    struct http_client *slowest = NULL;
    for (struct http_client *client = TAILQ_FIRST(&clients->all); client != NULL;
         client = TAILQ_NEXT(client, list)) {
        if (client->is_known && client->phase != CLIENT_SERVED &&
            waited_ms(client, now_ms) >= longest_ms) {
            longest_ms = waited_ms(client, now_ms);
            slowest = client;
        }
    }
    if (slowest != NULL) {
        drop(clients, slowest, &clients->crowded_out);
    }
}

bool http_clients_know(struct http_clients *clients, struct http_client *client)
{
    monitor_lock(&clients->monitor);
    if (!client->is_dropped && clients->known_count == clients->count_max) {
        drop_slowest_known(clients);
    }
    bool has_room = !client->is_dropped && clients->known_count < clients->count_max;
    if (has_room) {
        client->is_known = true;
        clients->stranger_count--;
        clients->known_count++;
    }
    monitor_unlock(&clients->monitor);
    return has_room;
}

bool http_clients_tick(struct http_clients *clients)
{
    uint64_t now_ms = clock_ms();
    bool is_busy = false;
    monitor_lock(&clients->monitor);
    for (struct http_client *client = TAILQ_FIRST(&clients->all), *next; client != NULL;
         client = next) {
        next = TAILQ_NEXT(client, list);
        enum client_phase phase = client->phase;
        uint64_t duration_ms = waited_ms(client, now_ms);
        bool rests = phase == CLIENT_IDLE && client->is_known;
        if (rests && duration_ms >= clients->idle_ms) {
            shutdown(client->fd, SHUT_RDWR);
            unlist(clients, client);
        } else if (!rests && phase != CLIENT_SERVED && duration_ms >= clients->patience_ms) {
            drop(clients, client, &clients->timed_out);
        } else {
            is_busy |= phase != CLIENT_IDLE;
        }
    }
    monitor_unlock(&clients->monitor);
    return is_busy;
}
