/* Scores an Arrow stream that it makes by hand, with the model of the job file argv[1]. Row n has
 * the user n % 60, the price n / 8, and n % 4 tags. It prints a line for each call. */
#include "trainer/data/arrow/c_interface.h"

#include <math.h>
#include <sherd.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    ROWS = 300, /* More than a batch of the scorer's. */
    COLUMNS = 3,
    DIM = 4
};

static int64_t users[ROWS];
static double prices[ROWS];
static int32_t tag_offsets[ROWS + 1];
static int16_t tags[3 * ROWS];
static int open_streams;

static void release_schema(struct ArrowSchema *schema)
{
    schema->release = NULL;
}

static void release_array(struct ArrowArray *array)
{
    array->release = NULL;
}

static void release_stream(struct ArrowArrayStream *stream)
{
    open_streams--;
    stream->release = NULL;
}

static int get_schema(struct ArrowArrayStream *stream, struct ArrowSchema *out)
{
    (void)stream;
    static struct ArrowSchema tag = {.format = "s"};
    static struct ArrowSchema *items[] = {&tag};
    static struct ArrowSchema fields[] = {
        {.format = "l", .name = "user"},
        {.format = "g", .name = "price"},
        {.format = "+l", .name = "tags", .n_children = 1, .children = items}};
    static struct ArrowSchema *children[] = {&fields[0], &fields[1], &fields[2]};
    *out = (struct ArrowSchema){
        .format = "+s", .n_children = COLUMNS, .children = children, .release = release_schema};
    return 0;
}

static int get_next(struct ArrowArrayStream *stream, struct ArrowArray *out)
{
    static const void *buffers[][2] = {
        {NULL, users}, {NULL, prices}, {NULL, tag_offsets}, {NULL, tags}};
    static struct ArrowArray tag = {.length = 3L * ROWS, .n_buffers = 2, .buffers = buffers[3]};
    static struct ArrowArray *items[] = {&tag};
    static struct ArrowArray columns[] = {{.length = ROWS, .n_buffers = 2, .buffers = buffers[0]},
                                          {.length = ROWS, .n_buffers = 2, .buffers = buffers[1]},
                                          {.length = ROWS,
                                           .n_buffers = 2,
                                           .buffers = buffers[2],
                                           .n_children = 1,
                                           .children = items}};
    static struct ArrowArray *children[] = {&columns[0], &columns[1], &columns[2]};
    *out = (struct ArrowArray){.length = ROWS,
                               .n_buffers = 1,
                               .buffers = buffers[0],
                               .n_children = COLUMNS,
                               .children = children,
                               .release = stream->private_data == NULL ? release_array : NULL};
    stream->private_data = users; /* Any pointer: the one batch has been given. */
    return 0;
}

static struct ArrowArrayStream *open_stream(void)
{
    static struct ArrowArrayStream stream;
    open_streams++;
    stream = (struct ArrowArrayStream){
        .get_schema = get_schema, .get_next = get_next, .release = release_stream};
    return &stream;
}

static void make_rows(void)
{
    for (int n = 0; n < ROWS; n++) {
        users[n] = n % 60;
        prices[n] = n / 8.0;
        tag_offsets[n + 1] = tag_offsets[n] + n % 4;
        for (int i = 0; i < n % 4; i++) {
            tags[tag_offsets[n] + i] = (int16_t)((n + i) % 9);
        }
    }
}

static void print_scores(sherd_model *model, size_t count)
{
    struct sherd_error err;
    float *scores = calloc(count, sizeof *scores);
    if (sherd_model_run_arrow(model, NULL, open_stream(), count, scores, NULL, &err) != SHERD_OK) {
        printf("%s", err.message);
        count = 0;
    }
    for (size_t i = 0; i < count; i++) {
        printf("%.9g ", (double)scores[i]);
    }
    printf("\n");
    free(scores);
}

static void print_shapes(sherd_model *model, const char *layer)
{
    struct sherd_error err;
    struct sherd_tensor *tensors = NULL;
    size_t count = 0;
    if (sherd_model_onnx_inputs(model, layer, open_stream(), &tensors, &count, &err) != SHERD_OK) {
        printf("%s", err.message);
    }
    for (size_t i = 0; i < count; i++) {
        printf("%s:%zux%zu ", tensors[i].name, tensors[i].rows, tensors[i].columns);
    }
    printf("\n");
    sherd_tensors_free(tensors, count);
}

/* Row 1 as a line of text: its label's name and score, and whether its vector is the stream's. */
static void print_line(sherd_model *model)
{
    static const char header[] = "user,price,tags";
    static const char *const line = "1,0.125,[1]";
    struct sherd_error err = {""};
    size_t dim = 0;
    float score, vector[DIM], vectors[ROWS][DIM];
    if (sherd_model_score_labels(model, header, &line, 1, &score, &err) != SHERD_OK ||
        sherd_model_layer_dim(model, "tags", &dim, &err) != SHERD_OK || dim != DIM ||
        sherd_model_embed(model, "tags", header, &line, 1, vector, &err) != SHERD_OK ||
        sherd_model_run_arrow(model, "tags", open_stream(), ROWS, vectors[0], NULL, &err) !=
            SHERD_OK) {
        printf("dim %zu: %s\n", dim, err.message);
        return;
    }
    int same = 0;
    for (int i = 0; i < DIM; i++) {
        same += vector[i] == vectors[1][i] && vector[i] != 0;
    }
    printf("%zu %s %.9g %d\n", sherd_model_label_count(model), sherd_model_label_name(model, 0),
           (double)score, same);
}

/* With a wrong price in row 280, and a new user in row 0. */
static void print_run(sherd_model *model)
{
    struct sherd_error err;
    float scores[ROWS];
    size_t count = sherd_model_field_count(model);
    struct sherd_run run = {.on_error = SHERD_SKIP, .fields = calloc(count, sizeof *run.fields)};
    prices[280] = INFINITY;
    users[0] = -1;
    if (sherd_model_run_arrow(model, NULL, open_stream(), ROWS, scores, &run, &err) != SHERD_OK) {
        printf("%s\n", err.message);
    } else {
        for (size_t i = 0; i < count; i++) {
            printf("%s:%d/%d ", run.fields[i].name, (int)run.fields[i].unseen,
                   (int)run.fields[i].values);
        }
        printf("%g %.9g %zu %s\n", (double)scores[280], (double)scores[281], run.skipped_rows,
               run.first_skipped.message);
    }
    free(run.fields);
}

int main(int argc, char **argv)
{
    struct sherd_error err = {"usage: library_arrow JOB"};
    struct sherd_job_place place;
    sherd_model *model;
    if (argc != 2 || sherd_job_locate(argv[1], NULL, 0, &place, &err) != SHERD_OK ||
        sherd_model_open(place.checkpoint_dir, &model, &err) != SHERD_OK) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    make_rows();
    print_scores(model, ROWS);
    print_scores(model, ROWS - 1);
    print_scores(model, ROWS + 1);
    print_line(model);
    print_shapes(model, NULL);
    print_shapes(model, "user");
    print_run(model);
    sherd_model_close(model);
    return open_streams;
}
