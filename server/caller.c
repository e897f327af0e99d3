#include "server/caller.h"

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/base/thread.h"
#include "common/wire/endpoint.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    /* Until a caller names its own deadline. */
    FIRST_DEADLINE_MS = 10000,
    DEADLINE_MS_MIN = 100,
    REFUSED_LIFE_MS = 1000,
    MESSAGE_BYTES_BEFORE_JOIN = 16 << 20,
    /* With this much of its replies unread, a caller's requests stay unread too. */
    UNSENT_BYTES_MAX = 32 << 20,
    UNSENT_REPLIES_MAX = 256,
    PARKED_MAX = 4096,
    THREADS_MAX = 8,
    SPARE_TASKS_MAX = 16,
    KEPT_BUFFER_BYTES_MAX = 64 << 20,
};

struct task {
    struct serving serving; /* First, so that a packet leads to its task. */
    struct buffer body;     /* Of the request, once it outlives its delivery. */
    double arrived_s;
    size_t borrowed_bytes; /* Its part of the budget's reader_buffer_bytes. */
    struct caller *caller;
    struct membership membership; /* A thread's own copy. */
    struct thread thread;
    _Atomic bool thread_ended;
    TAILQ_ENTRY(task) queue;
};

TAILQ_HEAD(task_queue, task);

struct caller {
    struct connection connection;
    struct callers *callers;
    struct address_text address;
    struct membership membership;
    uint64_t deadline_ms;
    struct task_queue parked, threaded, spare;
    size_t parked_count, parked_bytes, threaded_count, spare_count;
    size_t unsent_replies;
    size_t unsent_bytes; /* At the last tick. */
    uint64_t accepted_ms;
    bool is_stranger, is_refused;
    _Atomic bool is_closed; /* Its threads look too. */
    LIST_ENTRY(caller) list;
};

static void set_borrowed(struct task *task, size_t bytes)
{
    struct budget *budget = task->caller->callers->service->budget;
    if (budget != NULL && bytes != task->borrowed_bytes) {
        budget->reader_buffer_bytes += bytes - task->borrowed_bytes;
        task->borrowed_bytes = bytes;
    }
}

/* An export reads files, and joins no job. */
static void note_buffers(struct task *task)
{
    const struct caller *caller = task->caller;
    const struct serving *serving = &task->serving;
    bool trains = caller->membership.job != NULL && !caller->membership.is_reader;
    set_borrowed(task, trains ? 0
                              : packet_capacity(&serving->packet) +
                                    serving->reply.storage.capacity + task->body.capacity);
}

static void free_task(struct task *task)
{
    set_borrowed(task, 0);
    packet_fini(&task->serving.packet);
    buffer_fini(&task->serving.reply.storage);
    buffer_fini(&task->serving.widened);
    buffer_fini(&task->body);
    free(task);
}

static void recycle(struct caller *caller, struct task *task)
{
    if (caller->spare_count >= SPARE_TASKS_MAX ||
        packet_capacity(&task->serving.packet) + task->body.capacity > KEPT_BUFFER_BYTES_MAX) {
        free_task(task);
    } else {
        TAILQ_INSERT_HEAD(&caller->spare, task, queue);
        caller->spare_count++;
    }
}

static struct task *take_task(struct caller *caller)
{
    struct task *task = TAILQ_FIRST(&caller->spare);
    if (task == NULL) {
        task = calloc(1, sizeof *task);
        if (task != NULL) {
            task->caller = caller;
        }
        return task;
    }
    TAILQ_REMOVE(&caller->spare, task, queue);
    caller->spare_count--;
    return task;
}

static void close_caller(struct caller *caller)
{
    if (!caller->connection.closing && caller->membership.job != NULL) {
        shard_disconnect(hosted_job_shard(caller->membership.job), &caller->membership.seat);
    }
    connection_close(&caller->connection);
}

static void send_refusal(struct caller *caller, enum status status, const char *cause)
{
    struct task *task = take_task(caller);
    if (task != NULL) {
        task->serving.request.id = 0;
        refuse_request(&task->serving, status, cause);
        caller->unsent_replies++;
        connection_send(&caller->connection, &task->serving.packet);
    }
}

/* Says why, as far as the socket takes it at once, and closes. */
static void expel(struct caller *caller, enum status status, const char *cause)
{
    acceptor_warn("closing the connection from %s: %s", caller->address.text, cause);
    send_refusal(caller, status, cause);
    close_caller(caller);
}

static void apply_back_pressure(struct caller *caller)
{
    connection_pause(&caller->connection,
                     caller->unsent_replies > UNSENT_REPLIES_MAX ||
                         connection_unsent_bytes(&caller->connection) > UNSENT_BYTES_MAX);
}

static void send_reply(struct caller *caller, struct task *task)
{
    if (task->serving.request.type == MESSAGE_JOIN && caller->membership.job != NULL) {
        caller->connection.reader.message_bytes_max =
            caller->callers->service->settings->max_message;
        caller->connection.reader.is_for_reader = caller->membership.is_reader;
    }
    note_buffers(task);
    const struct serving *serving = &task->serving;
    traffic_count_reply(&caller->callers->traffic, serving->request.type,
                        clock_seconds() - task->arrived_s,
                        serving->reply.message.status != STATUS_OK, serving->packet.body.size);
    caller->unsent_replies++;
    connection_send(&caller->connection, &task->serving.packet);
    if (!caller->connection.paused) {
        apply_back_pressure(caller);
    }
}

static void on_written(struct connection *connection, struct packet *packet)
{
    struct caller *caller = connection->owner;
    caller->unsent_replies--;
    recycle(caller, (struct task *)packet);
    apply_back_pressure(caller);
}

/* A worker's sends keep their order, and a barrier stays behind all sends. Different workers may
 * pass each other: a cut can need one's send while it holds back another's. */
static bool must_queue(const struct caller *caller, const struct task *task)
{
    const struct message *request = &task->serving.request;
    const struct task *earlier =
        message_has(request->type, ORDERED) ? TAILQ_FIRST(&caller->parked) : NULL;
    for (; earlier != NULL && earlier != task; earlier = TAILQ_NEXT(earlier, queue)) {
        const struct message *ahead = &earlier->serving.request;
        if (ahead->type == MESSAGE_SEND &&
            (request->type != MESSAGE_SEND || request->send.worker == ahead->send.worker)) {
            return true;
        }
    }
    return false;
}

static bool try_to_serve(struct caller *caller, struct task *task)
{
    return !must_queue(caller, task) &&
           handle_request(caller->callers->service, &caller->membership, &task->serving);
}

/* The request points into the reader's buffer, so the task takes that buffer over. */
static void keep_request(struct caller *caller, struct task *task)
{
    struct buffer spare = task->body;
    task->body = caller->connection.reader.body;
    caller->connection.reader.body = spare;
}

static void park(struct caller *caller, struct task *task)
{
    keep_request(caller, task);
    TAILQ_INSERT_TAIL(&caller->parked, task, queue);
    caller->parked_count++;
    caller->parked_bytes += task->body.size;
    if (caller->parked_count > PARKED_MAX ||
        caller->parked_bytes / 3 > caller->connection.reader.message_bytes_max) {
        expel(caller, STATUS_PROTOCOL, "too many requests are waiting");
    }
}

static void *run_task(void *argument)
{
    struct task *task = argument;
    const struct callers *callers = task->caller->callers;
    bool is_served = handle_request(callers->service, &task->membership, &task->serving);
    ASSERT(is_served);
    task->thread_ended = true;
    callers->ring(callers->context);
    return NULL;
}

static void start_thread(struct caller *caller, struct task *task)
{
    struct error err;
    keep_request(caller, task);
    task->membership = caller->membership;
    task->serving.request.stop = &caller->is_closed;
    task->thread_ended = false;
    enum status status = caller->threaded_count >= THREADS_MAX
                             ? FAIL(&err, STATUS_IO, "too many requests are waiting for the disk")
                             : thread_start(&task->thread, "sherd-disk", run_task, task, &err);
    if (status == STATUS_OK) {
        TAILQ_INSERT_TAIL(&caller->threaded, task, queue);
        caller->threaded_count++;
    } else {
        refuse_request(&task->serving, status, err.message);
        send_reply(caller, task);
    }
}

static void on_message(struct connection *connection, const struct message *message)
{
    struct caller *caller = connection->owner;
    if (caller->is_stranger) {
        caller->is_stranger = false;
        acceptor_identify(caller->callers->acceptor);
    }
    uint64_t deadline_ms = message->type == MESSAGE_HEARTBEAT ? message->heartbeat.deadline_ms
                           : message->type == MESSAGE_JOIN    ? message->join.deadline_ms
                                                              : 0;
    if (deadline_ms != 0) {
        caller->deadline_ms = MAX_OF(deadline_ms, DEADLINE_MS_MIN);
    }
    if (message->type == MESSAGE_HEARTBEAT) {
        connection_keep_alive(connection, caller->deadline_ms);
        return;
    }
    struct task *task = take_task(caller);
    if (task == NULL) {
        close_caller(caller);
        return;
    }
    task->serving.request = *message;
    task->serving.arrived_ms = connection->heard_ms;
    task->arrived_s = clock_seconds();
    traffic_add(&caller->callers->traffic.received_bytes, connection->reader.body.size);
    if (message_has(message->type, NEEDS_DISK)) {
        start_thread(caller, task);
    } else if (try_to_serve(caller, task)) {
        send_reply(caller, task);
    } else {
        park(caller, task);
    }
}

static void on_broken(struct connection *connection, enum status status, const char *cause)
{
    struct caller *caller = connection->owner;
    if (status == STATUS_IO) {
        close_caller(caller);
    } else if (status == STATUS_CORRUPT) {
        /* The network is to blame. A refusal would make the client give up. */
        acceptor_warn("closing the connection from %s: %s", caller->address.text, cause);
        close_caller(caller);
    } else {
        expel(caller, status, cause);
    }
}

static void release_place(struct callers *callers, bool is_stranger)
{
    acceptor_release(callers->acceptor, is_stranger);
    callers->count--;
    callers->ring(callers->context);
}

/* A caller outlives its connection until its threads have ended. */
static void free_if_done(struct caller *caller)
{
    if (!caller->is_closed || caller->threaded_count > 0) {
        return;
    }
    struct callers *callers = caller->callers;
    TAILQ_CONCAT(&caller->spare, &caller->parked, queue);
    for (struct task *task = TAILQ_FIRST(&caller->spare), *next; task != NULL; task = next) {
        next = TAILQ_NEXT(task, queue);
        free_task(task);
    }
    if (caller->membership.job != NULL) {
        jobs_release(callers->service->jobs, caller->membership.job);
    }
    release_place(callers, caller->is_stranger);
    LIST_REMOVE(caller, list);
    free(caller);
}

static void on_closed(struct connection *connection)
{
    struct caller *caller = connection->owner;
    caller->is_closed = true;
    free_if_done(caller);
}

/* A refused connection stays open for a while: a client whose write fails would miss the reason. */
static void admit_or_refuse(struct caller *caller, int fd)
{
    const struct acceptor *acceptor = caller->callers->acceptor;
    struct error err;
    enum status status = acceptor_check_user(acceptor, fd, &err);
    if (status == STATUS_OK) {
        connection_start(&caller->connection, acceptor->tls);
        return;
    }
    if (status != STATUS_END) {
        acceptor_warn("refusing the connection from %s: %s", caller->address.text, err.message);
    }
    caller->is_refused = true;
    send_refusal(caller, STATUS_INVALID, err.message);
}

void callers_accept(struct callers *callers, int fd)
{
    static const struct connection_events events = {NULL, on_message, on_written, on_broken,
                                                    on_closed};
    struct caller *caller = calloc(1, sizeof *caller);
    if (caller == NULL) {
        close(fd);
        release_place(callers, true);
        return;
    }
    caller->callers = callers;
    caller->is_stranger = true;
    caller->accepted_ms = clock_ms();
    caller->deadline_ms = FIRST_DEADLINE_MS;
    TAILQ_INIT(&caller->parked);
    TAILQ_INIT(&caller->threaded);
    TAILQ_INIT(&caller->spare);
    LIST_INSERT_HEAD(&callers->list, caller, list);
    connection_init(&caller->connection, callers->loop, &events, caller, MESSAGE_BYTES_BEFORE_JOIN);
    caller->connection.reader.budget = callers->service->budget;
    if (uv_tcp_open(&caller->connection.tcp, fd) != 0) {
        close(fd);
        close_caller(caller);
        return;
    }
    struct sockaddr_storage peer = {0};
    uv_tcp_getpeername(&caller->connection.tcp, (struct sockaddr *)&peer, &(int){sizeof peer});
    caller->address = address_format((struct sockaddr *)&peer);
    admit_or_refuse(caller, fd);
}

static void poke(struct caller *caller)
{
    for (struct task *task = TAILQ_FIRST(&caller->threaded), *next; task != NULL; task = next) {
        next = TAILQ_NEXT(task, queue);
        if (task->thread_ended) {
            thread_join(&task->thread);
            TAILQ_REMOVE(&caller->threaded, task, queue);
            caller->threaded_count--;
            send_reply(caller, task);
        }
    }
    struct task *task = TAILQ_FIRST(&caller->parked);
    for (struct task *next; task != NULL && !caller->connection.closing; task = next) {
        next = TAILQ_NEXT(task, queue);
        if (try_to_serve(caller, task)) {
            TAILQ_REMOVE(&caller->parked, task, queue);
            caller->parked_count--;
            caller->parked_bytes -= task->body.size;
            send_reply(caller, task);
        }
    }
    free_if_done(caller);
}

void callers_poke(struct callers *callers)
{
    for (struct caller *caller = LIST_FIRST(&callers->list), *next; caller != NULL; caller = next) {
        next = LIST_NEXT(caller, list);
        poke(caller);
    }
}

static void check_life(struct caller *caller, uint64_t now_ms)
{
    struct connection *connection = &caller->connection;
    /* While its requests are left unread, a caller shows life by reading replies. */
    size_t unsent_bytes = connection_unsent_bytes(connection);
    if (connection->paused && unsent_bytes != caller->unsent_bytes) {
        connection->heard_ms = now_ms;
    }
    caller->unsent_bytes = unsent_bytes;
    if (caller->membership.job != NULL) {
        shard_hear(hosted_job_shard(caller->membership.job), &caller->membership.seat,
                   connection->heard_ms);
    }
    if (now_ms - connection->heard_ms > caller->deadline_ms) {
        close_caller(caller);
    } else if (!connection->paused) {
        connection_keep_alive(connection, caller->deadline_ms);
    }
}

/* It gets no reply, so that a real client which was merely slow tries again. */
static void check_stranger(struct caller *caller, uint64_t now_ms)
{
    uint64_t patience_ms = acceptor_patience_ms(caller->callers->acceptor);
    uint64_t age_ms = now_ms - caller->accepted_ms;
    if (caller->is_refused && age_ms > MIN_OF(patience_ms, REFUSED_LIFE_MS)) {
        close_caller(caller);
    } else if (age_ms > patience_ms) {
        acceptor_warn("closing the connection from %s: no message came within %s",
                      caller->address.text, text_duration(patience_ms).text);
        close_caller(caller);
    }
}

void callers_tick(struct callers *callers)
{
    uint64_t now_ms = clock_ms();
    for (struct caller *caller = LIST_FIRST(&callers->list); caller != NULL;
         caller = LIST_NEXT(caller, list)) {
        if (!caller->connection.closing) {
            (caller->is_stranger ? check_stranger : check_life)(caller, now_ms);
        }
    }
    callers_poke(callers);
}

void callers_close(struct callers *callers)
{
    for (struct caller *caller = LIST_FIRST(&callers->list); caller != NULL;
         caller = LIST_NEXT(caller, list)) {
        close_caller(caller);
    }
}
