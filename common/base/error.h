/* error.h: statuses, and messages that gain context on the way up. Any thread. */
#pragma once

#define MUST_USE __attribute__((warn_unused_result))
#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

/* The numbers travel on the wire: add to the end, and never renumber. */
enum status {
    STATUS_OK = 0,
    STATUS_AGAIN = 1,          /* Not yet; ask again. Not a failure. */
    STATUS_END = 2,            /* Nothing is left: the input, or the job, has ended. */
    STATUS_INVALID = 3,        /* A wrong command, setting or input. A restart cannot cure it. */
    STATUS_DIVERGED = 4,       /* A loss or a gradient is not finite. */
    STATUS_IO = 5,             /* The operating system refused. */
    STATUS_NO_MEMORY = 6,      /* An allocation failed. */
    STATUS_UNAVAILABLE = 7,    /* A peer stayed silent past the deadline. */
    STATUS_TIMEOUT = 8,        /* A call outlived its own time limit. */
    STATUS_STALE = 9,          /* A server restarted, or the job rolled back. */
    STATUS_CORRUPT = 10,       /* Stored data is damaged or missing. */
    STATUS_CANCELLED = 11,     /* Asked to stop. */
    STATUS_PROTOCOL = 12,      /* A peer sent something malformed. */
    STATUS_PEER_DIVERGED = 13, /* Another rank has, and the message is its account. */
    STATUS_MOVED = 14,         /* The job's partitions have moved, or are moving. */
    STATUS_COUNT
};

enum {
    ERROR_MESSAGE_BYTES = 1024
};

/* Owned by the caller. Holds a message only after a call that failed. */
struct error {
    char message[ERROR_MESSAGE_BYTES];
};

void error_set(struct error *err, const char *format, ...) PRINTF_LIKE(2);
/* As error_set, followed by ": " and the text of `errno`. */
void error_set_errno(struct error *err, const char *format, ...) PRINTF_LIKE(2);
/* Puts the text and ": " before the message that `err` holds. */
void error_prefix(struct error *err, const char *format, ...) PRINTF_LIKE(2);

/* Each sets the message and yields the status: `return FAIL(err, STATUS_IO, "...")`. */
#define FAIL(err, result, ...) (error_set((err), __VA_ARGS__), (enum status)(result))
#define FAIL_ERRNO(err, result, ...) (error_set_errno((err), __VA_ARGS__), (enum status)(result))
#define FAIL_WRAP(err, result, ...) (error_prefix((err), __VA_ARGS__), (enum status)(result))
#define FAIL_NO_MEMORY(err) FAIL((err), STATUS_NO_MEMORY, "out of memory")

/* Returns the status of `call` unless it is STATUS_OK. For callers with nothing to unwind. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        enum status try_status = (call);                                                           \
        if (try_status != STATUS_OK) {                                                             \
            return try_status;                                                                     \
        }                                                                                          \
    } while (0)

/* The exit status of a program that ends with `status`: 0, 1, 2 or 3. */
int status_exit_code(enum status status);

/* For bugs only, and on in every build: nothing from a peer, a file or a flag may trip it. */
#define ASSERT(condition) ((condition) ? (void)0 : assert_failed(#condition, __FILE__, __LINE__))
_Noreturn void assert_failed(const char *condition, const char *file, int line);
