/* replica_audit.h: looks into the simulated servers, at the job in the directory "out". */
#pragma once

#include "common/wire/placement.h"

/* The highest that a server has. False if none has one. */
bool audit_placement(struct placement *placement);
/* Whether this server, which is up, runs the job. */
bool audit_holds_rows(size_t index);
/* While the job stands still. Fails the test if two owners of a partition differ in any row, and
 * returns how many pairs it has compared. */
size_t audit_replicas(uint64_t seed);
