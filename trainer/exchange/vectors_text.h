/* vectors_text.h: embeddings as text: word2vec's and GloVe's, or sherd's own export. */
#pragma once

#include "trainer/exchange/vectors.h"

MUST_USE enum status vectors_read_text(struct vectors *vectors, struct error *err);
