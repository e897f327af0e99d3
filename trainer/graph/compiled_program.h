/* compiled_program.h: a model compiled for its places. A place is a thread on the CPU or a GPU,
 * with a local scope of its own for activations and gradients. replicas.h joins the places'
 * gradients, and graph_text.h describes a program. */
#pragma once

#include "trainer/graph/model.h"
#include "trainer/job/batch.h"

struct compiled_program;

struct program_options {
    size_t places;
    size_t batch_size; /* The most rows that a batch will have. */
    size_t slices;     /* The most batches that a GPU takes in one step, as in staged_step.h. */
    uint64_t seed;     /* With a batch's position and worker, it keys any random draws. */
    size_t rank;
    /* If set, the program cannot train. It computes just this layer, tower or field. */
    const char *output;
};

/* `job` and `model` must outlive the program. With train.device cuda, the places take turns among
 * train.devices, and a GPU that cannot be used is STATUS_INVALID. */
MUST_USE enum status program_compile(const struct job *job, const struct model *model,
                                     const struct program_options *options,
                                     struct compiled_program **out, struct error *err);
void program_destroy(struct compiled_program *program);
size_t program_places(const struct compiled_program *program);
/* Of its scores or vectors. */
size_t program_columns(const struct compiled_program *program);
/* Logs whether train.precision bf16 takes effect, if it was asked for. */
void program_announce_precision(const struct compiled_program *program);

/* The parameters that one batch needs. */
struct program_input {
    const struct batch *batch; /* At least one row. */
    const float *const *rows;  /* For each table, [batch's ids][width], with no padding. */
    const float *dense;        /* [dense_floats]; NULL for those that resident replicas hold. */
};

/* Owned by the place, and valid until it runs again. Gradients are of the sum of the rows'
 * losses, over `unit`; whoever applies them divides by `weight / unit`. They include L2 and
 * clipping, and `loss_sum` does not. */
struct program_output {
    /* Both are [rows][heads], with a head for each label, or one in retrieval. A score is the
     * probability of label 1, or in regression the label, or in retrieval the towers' product. */
    const float *scores, *logits;
    const float *vectors; /* [rows][columns], in their place if the program has an `output`. */
    size_t columns;       /* Of either. */
    double loss_sum;      /* Training only, as is the rest. Not finite if the model diverged. */
    double weight;        /* The sum of the rows' weights. */
    double unit;          /* As in weight_unit.h. */
    const float *const *row_gradients; /* Shaped like program_input.rows. */
    const float *dense_gradient;       /* [dense_floats] */
};

/* One thread per place at a time. The output is a pure function of the input: it depends neither
 * on earlier batches nor on the place. A row's predicted score does not
 * depend on the rest of its batch, though on a GPU its last bits may depend on the batch's size.
 * Nothing is allocated once the place is warm. */
MUST_USE enum status program_predict(struct compiled_program *program, size_t place,
                                     const struct program_input *input,
                                     struct program_output *output, struct error *err);

/* Training comes in two halves, between which a GPU computes and the thread is free. The input must
 * stay unchanged until the second, which may be left out after a failure elsewhere. */
MUST_USE enum status program_start_training(struct compiled_program *program, size_t place,
                                            const struct program_input *input, struct error *err);
MUST_USE enum status program_finish(struct compiled_program *program, size_t place,
                                    struct program_output *output, struct error *err);
