/* logit_bias.h: starts each head at its label's mean. */
#pragma once

#include "trainer/graph/core/graph.h"

#define LOGIT_BIAS_LAYER "logit-offset"

/* For each label, adds `share` of its bias to the first value of a parameter that goes straight
 * into its logit. The graph's last value is the logits. If they lack such parameters, the graph
 * gets them, as LOGIT_BIAS_LAYER.bias. */
void logit_bias_add(struct graph *graph, double share);
