/* stored.h: reads back the settings that job_describe wrote into a checkpoint. One thread. */
#pragma once

#include "trainer/job/job.h"

/* Makes a job that has the stored features and model, and nothing else. STATUS_END if no trainer
 * wrote the settings. job_fini is safe after a failure. */
MUST_USE enum status job_from_settings(struct job *job, struct bytes settings, struct error *err);

/* Whether the job has the stored features and model, spelled the same way. */
bool job_has_stored_model(const struct job *job, struct bytes settings);

/* Gives the job what it leaves unset of the stored data.fields and data.dense_transform, and logs
 * that. A field that only data.fields declares comes along, unless the job sets it to null or
 * lacks a field that it crosses. The job's roles must not be open. */
MUST_USE enum status job_inherit(struct job *job, struct bytes settings, struct error *err);
