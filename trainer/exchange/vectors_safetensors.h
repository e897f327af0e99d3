/* vectors_safetensors.h: embeddings as a matrix in a safetensors file, or as sherd's own export. */
#pragma once

#include "trainer/exchange/vectors.h"

MUST_USE enum status vectors_read_safetensors(struct vectors *vectors, int fd, uint64_t size,
                                              struct error *err);
