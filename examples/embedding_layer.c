/* An embedding layer's use of libsherd: bags of ids, first rows, and a return to a saved step.
 *
 *   ./embedding_layer [HOST:PORT]...      with no servers, the table is embedded */
#include <sherd.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    ID_COUNT = 4,
    BAG_COUNT = 2
};

static struct sherd_error err;

static void check(enum sherd_status status)
{
    if (status != SHERD_OK) {
        fprintf(stderr, "embedding_layer: %s\n", err.message);
        exit(1);
    }
}

static enum sherd_status train(sherd_client *client, uint64_t sequence)
{
    static const uint64_t ids[ID_COUNT] = {7, 8, 7, 7};
    static const uint32_t bounds[BAG_COUNT + 1] = {0, 3, 4};
    static const float gradients[BAG_COUNT] = {-1, -10};
    uint64_t distinct[ID_COUNT];
    uint32_t numbers[ID_COUNT];
    float sums[ID_COUNT] = {0};
    struct sherd_gradient gradient = {.ids = distinct, .values = sums};
    check(sherd_distinct_ids(ids, ID_COUNT, distinct, &gradient.count, numbers, &err));
    sherd_add_bag_gradients(gradients, BAG_COUNT, 1, bounds, numbers, sums);
    return sherd_handle_wait(sherd_async_send_var(client, 0, sequence, &gradient, 1, 0), &err);
}

static void show(sherd_client *client)
{
    static const uint64_t ids[ID_COUNT] = {7, 8, 9, 7};
    float values[ID_COUNT];
    uint64_t steps;
    uint64_t rows;
    sherd_async_lookup_var(client, &(struct sherd_rows){0, ids, ID_COUNT, values}, 1, 0);
    check(sherd_wait(client, &err));
    check(sherd_get_counts(client, &steps, &rows, &err));
    printf("step %" PRIu64 ", %" PRIu64 " rows: %g %g %g %g\n", steps, rows, values[0], values[1],
           values[2], values[3]);
}

static struct sherd_checkpoint save(sherd_client *client)
{
    sherd_handle *handle = sherd_async_checkpoint_notify(client, 0);
    while (!sherd_handle_poll(handle, 100)) {
        /* A program would look for a signal here. */
    }
    check(sherd_handle_wait(handle, &err));
    struct sherd_checkpoint saved;
    sherd_last_checkpoint(client, &saved);
    check(sherd_verify_checkpoint(client, &saved, &err));
    saved.dir = "first"; /* The client's own copy goes with it. */
    return saved;
}

int main(int argc, char **argv)
{
    const struct sherd_var var = {.name = "items",
                                  .dim = 1,
                                  .init_range = 1,
                                  .lr = 1,
                                  .first_ids = (const uint64_t[]){7, 8},
                                  .first_count = 2,
                                  .first_values = (const float[]){100, 200}};
    struct sherd_options options = {.job = "layer",
                                    .servers = (const char *const *)argv + 1,
                                    .server_count = (size_t)argc - 1,
                                    .vars = &var,
                                    .var_count = 1,
                                    .checkpoint_dir = "first"};
    sherd_client *client;
    check(sherd_client_open(&options, &client, &err));
    check(train(client, 0));
    struct sherd_checkpoint earlier = save(client);
    check(train(client, 1));
    save(client);
    show(client);

    options.load = &earlier;
    const char *const dirs[] = {"first", "second"};
    for (size_t i = 0; i < 2; i++) {
        check(sherd_send_complete(client, 0, &err));
        sherd_client_close(client);
        options.checkpoint_dir = dirs[i];
        check(sherd_client_open(&options, &client, &err));
        puts(train(client, sherd_first_sequence(client, 0)) == SHERD_OK ? "trained" : "refused");
        show(client);
    }
    check(sherd_send_complete(client, 0, &err));
    sherd_client_close(client);
    return 0;
}
