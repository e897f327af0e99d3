/* The kernels that copy: matrices to aligned memory and back, and rows to their slices. */
#include "trainer/device/cuda/launch.h"

/* An element of the copies. */
static __global__ void pad(size_t threads, const float *from, gpu_matrix shape, void *to,
                           gpu_matrix padded, bool bf16)
{
    THREAD(i);
    size_t row = i % padded.step / padded.columns, column = i % padded.columns;
    float value = row < shape.rows && column < shape.columns
                      ? from[i / padded.step * shape.step + row * shape.stride + column]
                      : 0;
    if (bf16) {
        ((uint16_t *)to)[i] = bf16_from_float(value);
    } else {
        ((float *)to)[i] = value;
    }
}

cudaError_t kernels_pad(cudaStream_t stream, const float *from, gpu_matrix shape, void *to,
                        gpu_matrix padded, size_t count, bool bf16)
{
    return launch(stream, pad, count * padded.step, from, shape, to, padded, bf16);
}

/* An element of the results. */
static __global__ void unpad(size_t threads, const float *from, gpu_matrix padded, float *to,
                             gpu_matrix shape, bool accumulate)
{
    THREAD(i);
    size_t column = i % shape.columns, row = i / shape.columns % shape.rows;
    size_t matrix = i / shape.columns / shape.rows;
    float &result = to[matrix * shape.step + row * shape.stride + column];
    result = (accumulate ? result : 0) + from[matrix * padded.step + row * padded.stride + column];
}

cudaError_t kernels_unpad(cudaStream_t stream, const void *from, gpu_matrix padded, float *to,
                          gpu_matrix shape, size_t count, bool accumulate)
{
    return launch(stream, unpad, count * shape.rows * shape.columns, (const float *)from, padded,
                  to, shape, accumulate);
}

/* An element of distinct[ids][width], which it hands to its copies, or sums from them. */
static __global__ void follow_copies(size_t threads, const uint32_t *first_copies,
                                     const id_copy *copies, size_t width, float *distinct,
                                     float *copied, bool sums)
{
    THREAD(i);
    float value = sums ? 0 : distinct[i];
    for (uint32_t link = first_copies[i / width]; link != NO_COPY; link = copies[link].next) {
        float &copy = copied[copies[link].id * width + i % width];
        if (sums) {
            value += copy;
        } else {
            copy = value;
        }
    }
    if (sums) {
        distinct[i] = value;
    }
}

cudaError_t kernels_follow_copies(cudaStream_t stream, const gpu_copies *table, bool sums)
{
    return launch(stream, follow_copies, table->count * table->width, table->first_copies,
                  table->copies, table->width, table->distinct, table->copied, sums);
}
