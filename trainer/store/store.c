#include "trainer/store/store.h"

#include "common/client/embedded.h"
#include "common/client/remote.h"
#include "common/wire/secret.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

enum status store_check_secret(const struct job *job, struct error *err)
{
    const char *path = job->cluster.secret_file.local;
    struct secret secret;
    enum status status = path == NULL ? STATUS_OK : secret_read(path, &secret, err);
    secret_wipe(&secret);
    return status == STATUS_OK ? status
                               : FAIL_WRAP(err, status, "%s: cluster.secret_file",
                                           job_origin(job, "cluster.secret_file"));
}

/* The job of a service names a secret that other users cannot read. */
static enum status check_own_secret(const struct job *job, struct error *err)
{
    const char *path = job->cluster.secret_file.local;
    if (path == NULL || access(path, R_OK) == 0 || errno != EACCES) {
        return store_check_secret(job, err);
    }
    return FAIL(err, STATUS_INVALID,
                "%s: cluster.secret_file: this user may not read %s. A model opens without its "
                "servers and their secret under --set 'cluster.pservers=[]' --set "
                "checkpoint.dir=FOLDER, where FOLDER has its checkpoints or the output of "
                "`trainer export --format checkpoint`",
                job_origin(job, "cluster.secret_file"), path);
}

bool store_has_placement(const struct job *job)
{
    return job->cluster.pservers.count > 0 && job->train.mode == TRAIN_SYNC &&
           job->train.dense_sync != DENSE_SYNC_NCCL;
}

enum status store_check_replicas(const struct job *job, struct error *err)
{
    uint64_t replicas = job->cluster.replicas;
    const char *origin = job_origin(job, "cluster.replicas");
    if (replicas > 1 && job->train.mode != TRAIN_SYNC) {
        return FAIL(err, STATUS_INVALID,
                    "%s: cluster.replicas: replicas stay alike only in sync mode; set train.mode: "
                    "sync, or remove this key",
                    origin);
    }
    if (replicas > 1 && job->train.dense_sync == DENSE_SYNC_NCCL) {
        return FAIL(err, STATUS_INVALID,
                    "%s: cluster.replicas does not work with train.dense_sync: nccl; remove one of "
                    "the two",
                    origin);
    }
    if (replicas > MAX_OF(job->cluster.pservers.count, 1)) {
        return FAIL(err, STATUS_INVALID,
                    "%s: cluster.replicas: %" PRIu64 " replicas need as many servers, and the job "
                    "has %zu; list more in cluster.pservers, or lower this key",
                    origin, replicas, job->cluster.pservers.count);
    }
    return STATUS_OK;
}

static enum status reach_servers(struct store *store, const struct job *job, struct error *err)
{
    const struct job_cluster *cluster = &job->cluster;
    struct remote_job placed = {job->name, job->checkpoint.dir.written, cluster->replicas,
                                cluster->failover_after_ms};
    return remote_create_for(store_has_placement(job) ? &placed : NULL, cluster->pservers.items,
                             cluster->pservers.count, cluster->secret_file.local,
                             cluster->rpc_deadline_ms, &store->link, err);
}

enum status store_open(struct store *store, const struct job *job,
                       const struct parameters *parameters, struct error *err)
{
    const struct job_cluster *cluster = &job->cluster;
    *store = (struct store){.parameters = parameters,
                            .is_remote = cluster->pservers.count > 0,
                            .is_bf16 = cluster->wire_precision == WIRE_BF16};
    if (store->is_remote && job->table.memory != 0) {
        return FAIL(err, STATUS_INVALID,
                    "%s: table.memory is for tables that live in the trainer; with "
                    "cluster.pservers, start each server with --memory instead",
                    job_origin(job, "table.memory"));
    }
    if (store->is_remote) {
        TRY(check_own_secret(job, err));
    }
    enum status status = store->is_remote ? reach_servers(store, job, err)
                                          : embedded_create(job->table.memory, &store->link, err);
    if (status == STATUS_INVALID) {
        error_prefix(err, "%s: cluster.pservers", job_origin(job, "cluster.pservers"));
    }
    TRY(status);
    store->link->schema = &parameters->stored;
    TRY(session_init(&store->session, store->link, err));
    store->session.join.deadline_ms = cluster->rpc_deadline_ms;
    store->session.copies.wanted = job->checkpoint.copies;
    store->session.name = job->is_named ? job->name : NULL;
    store->session.own_dir = store_path(store, &job->checkpoint.dir);
    return STATUS_OK;
}

void store_close(struct store *store)
{
    session_fini(&store->session);
    link_destroy(store->link);
    store->link = NULL;
}

const char *store_path(const struct store *store, const struct conf_path *path)
{
    return store->is_remote ? path->written : path->local;
}
