/* A logistic regression on libsherd. embedding_layer.c has the calls that it does not need.
 *
 *   cc examples/train.c -Icommon/client -Lbuild -lsherd -lm -o train
 *   LD_LIBRARY_PATH=build ./train HOST:PORT...
 *
 * A user likes an item if the user's number is even, or the item's is 0. The model is a weight for
 * each user, a weight for each item, and a bias. Run again, it resumes from its checkpoint. */
#include <sherd.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Calls name a variable by its place in `vars`. */
enum {
    USERS,
    ITEMS,
    BIAS,
    VAR_COUNT
};

static const struct sherd_var vars[VAR_COUNT] = {
    [USERS] = {.name = "users", .dim = 1, .optimizer = SHERD_ADAGRAD, .lr = 0.5},
    [ITEMS] = {.name = "items", .dim = 1, .optimizer = SHERD_ADAGRAD, .lr = 0.5},
    [BIAS] = {.name = "bias", .dense_size = 1, .optimizer = SHERD_SGD, .lr = 0.1},
};

enum {
    USER_COUNT = 4,
    ITEM_COUNT = 3,
    STEPS = 120,
    WORKER = 0,
    TIMEOUT_MS = 60000
};

static struct sherd_error err;

static void check(enum sherd_status status)
{
    if (status != SHERD_OK) {
        fprintf(stderr, "train: %s\n", err.message);
        exit(1);
    }
}

/* Returns the probability that the user likes the item. */
static float predict(sherd_client *client, uint64_t user, uint64_t item)
{
    float user_weight;
    float item_weight;
    float bias;
    const struct sherd_rows rows[] = {
        {.var = USERS, .ids = &user, .count = 1, .values = &user_weight},
        {.var = ITEMS, .ids = &item, .count = 1, .values = &item_weight},
    };
    /* Both calls are in flight at once, and one wait ends them. */
    sherd_async_prefetch_var(client, rows, 2, TIMEOUT_MS);
    sherd_async_get_var(client, BIAS, &bias, TIMEOUT_MS);
    check(sherd_wait(client, &err));
    return 1 / (1 + expf(-(user_weight + item_weight + bias)));
}

static void train_step(sherd_client *client, uint64_t step)
{
    uint64_t user = step % USER_COUNT;
    uint64_t item = step % ITEM_COUNT;
    float label = user % 2 == 0 || item == 0 ? 1 : 0;
    float gradient = predict(client, user, item) - label;
    check(sherd_handle_wait(sherd_async_send_fetch_barrier(client, TIMEOUT_MS), &err));

    const struct sherd_gradient gradients[] = {
        {.var = USERS, .ids = &user, .count = 1, .values = &gradient},
        {.var = ITEMS, .ids = &item, .count = 1, .values = &gradient},
        {.var = BIAS, .values = &gradient},
    };
    /* The step is the sequence number, so a send that is repeated after a crash counts once. */
    sherd_handle *send = sherd_async_send_var(client, WORKER, step, gradients, 3, TIMEOUT_MS);
    check(sherd_handle_wait(send, &err));
    check(sherd_handle_wait(sherd_async_send_batch_barrier(client, TIMEOUT_MS), &err));
}

int main(int argc, char **argv)
{
    const struct sherd_options options = {
        .job = "example",
        .servers = (const char *const *)argv + 1,
        .server_count = (size_t)argc - 1,
        .vars = vars,
        .var_count = VAR_COUNT,
        .sync = 1, /* Without it, leave out the two barriers. */
        .checkpoint_dir = "example",
        .resume = 1,
    };
    sherd_client *client;
    check(sherd_client_open(&options, &client, &err));

    uint64_t first_step = sherd_first_sequence(client, WORKER);
    printf("from step %d\n", (int)first_step);
    for (uint64_t step = first_step; step < STEPS; step++) {
        train_step(client, step);
    }
    if (first_step < STEPS) {
        /* The call that waits by itself... */
        check(sherd_send_complete(client, TIMEOUT_MS, &err));
        check(sherd_handle_wait(sherd_async_checkpoint_notify(client, TIMEOUT_MS), &err));
    } else {
        /* ...and the same with a handle. */
        check(sherd_handle_wait(sherd_async_send_complete(client, TIMEOUT_MS), &err));
    }

    for (int user = 0; user < USER_COUNT; user++) {
        printf("user %d:", user);
        for (int item = 0; item < ITEM_COUNT; item++) {
            printf(" %.4f", predict(client, (uint64_t)user, (uint64_t)item));
        }
        printf("\n");
    }
    sherd_client_close(client);
    return 0;
}
