/* Damages what a peer sends, and gives it to the frame decoder, to TLS or to the request handlers,
 * all in this process. It prints how often each type of message, or a whole stream, was accepted.
 * Run it under the sanitizers for long hunts:
 *
 *     fuzz_wire frames|tls|requests FIRST_SEED CASES EMPTY_FOLDER
 */
#include "test/fuzz/fuzz_wire.h"

#include "common/base/hash.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    HANG_S = 100
};

static uint64_t case_seed, draws;
static char seed_line[64];

uint64_t draw(uint64_t bound)
{
    return hash_draw(hash_mix(case_seed), draws++) % bound;
}

bool one_in(uint64_t odds)
{
    return draw(odds) == 0;
}

void require(bool holds, const char *what)
{
    if (!holds) {
        fprintf(stderr, "%s\n", what);
        abort();
    }
}

static double awkward_double(void)
{
    static const double values[] = {0, -1, 0.5, 1, 1e-300, 1e-6, 1e6, 1e18, 1e300, INFINITY, NAN};
    return values[draw(COUNT_OF(values))];
}

uint64_t awkward_integer(uint64_t old)
{
    double real = awkward_double();
    switch (draw(6)) {
    case 0:
        return old + draw(5) - 2;
    case 1:
        return (UINT64_C(1) << draw(64)) + draw(3) - 1;
    case 2:
        return UINT64_MAX - draw(2);
    case 3:
        memcpy(&old, &real, sizeof old);
        return old;
    default:
        return draw(5);
    }
}

void damage_bytes(struct buffer *bytes)
{
    size_t at = draw(bytes->size + 1);
    uint64_t word = 0;
    size_t word_at = at / sizeof word * sizeof word;
    if (at == bytes->size || one_in(8)) {
        word = awkward_integer(0);
        buffer_append(bytes, &word, one_in(2) ? sizeof word : 1 + draw(sizeof word));
    } else if (one_in(8)) {
        bytes->size = one_in(2) ? at : word_at;
    } else if (one_in(3) && word_at + sizeof word <= bytes->size) {
        memcpy(&word, bytes->data + word_at, sizeof word);
        word = awkward_integer(word);
        memcpy(bytes->data + word_at, &word, sizeof word);
    } else {
        bytes->data[at] ^= (uint8_t)(one_in(2) ? 1U << draw(8) : 1 + draw(UINT8_MAX));
    }
}

/* No path is absolute, or leads higher than the fuzzer's own folder. */
static void damage_text(char *text, size_t capacity)
{
    static const char *const texts[] = {"", ".", "..", "../escaped", "a/b", "%s%n", "\xff\n\""};
    snprintf(text, capacity, "%s", texts[draw(COUNT_OF(texts))]);
    if (one_in(4)) {
        memset(text, 'x', capacity - 1);
        text[capacity - 1] = '\0';
    }
}

void damage_field(struct message *message, struct buffer *storage)
{
    const struct record_field *fields = message_fields(message);
    size_t count = 1;
    while (fields[count].key != NULL) {
        count++;
    }
    const struct record_field *field = &fields[draw(count)];
    void *member = (char *)message + field->offset;
    struct bytes *bytes = member;
    switch (field->type) {
    case RECORD_INTEGER:
        *(uint64_t *)member = awkward_integer(*(uint64_t *)member);
        break;
    case RECORD_FLOAT:
        *(double *)member = awkward_double();
        break;
    case RECORD_TEXT:
        damage_text(member, field->size);
        break;
    default:
        buffer_append(storage, bytes->data, bytes->size);
        damage_bytes(storage);
        *bytes = buffer_bytes(storage);
    }
    if (message_fields(message) != fields) {
        /* The body is another type's. */
        *message =
            (struct message){.type = message->type, .id = message->id, .answers = message->answers};
    }
}

/* After an assertion, a hang, or a sanitizer's report with abort_on_error=1. */
static void name_the_seed(int number)
{
    _exit(write(STDERR_FILENO, seed_line, strlen(seed_line)) > 0 ? number : 1);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(uint64_t *accepted);
        size_t counts;
    } targets[] = {{"frames", fuzz_frames, 1},
                   {"tls", fuzz_tls, 1},
                   {"requests", fuzz_requests, MESSAGE_TYPE_COUNT}};
    signal(SIGABRT, name_the_seed);
    signal(SIGALRM, name_the_seed);
    for (size_t i = 0; argc == 5 && i < COUNT_OF(targets); i++) {
        if (strcmp(targets[i].name, argv[1]) != 0 || chdir(argv[4]) != 0) {
            continue;
        }
        uint64_t accepted[MESSAGE_TYPE_COUNT] = {0};
        case_seed = strtoull(argv[2], NULL, 10);
        for (uint64_t end = case_seed + strtoull(argv[3], NULL, 10); case_seed < end; case_seed++) {
            snprintf(seed_line, sizeof seed_line, "failed or hung at seed %" PRIu64 "\n",
                     case_seed);
            draws = 0;
            alarm(HANG_S);
            targets[i].run(accepted);
        }
        for (size_t count = 0; count < targets[i].counts; count++) {
            printf("%" PRIu64 "\n", accepted[count]);
        }
        return 0;
    }
    fprintf(stderr, "usage: fuzz_wire frames|tls|requests FIRST_SEED CASES EMPTY_FOLDER\n");
    return 2;
}
