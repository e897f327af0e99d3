#include "trainer/store/store.h"

#include "common/client/embedded.h"
#include "common/client/remote.h"
#include "common/wire/secret.h"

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
        TRY(store_check_secret(job, err));
    }
    enum status status =
        store->is_remote
            ? remote_create(cluster->pservers.items, cluster->pservers.count,
                            cluster->secret_file.local, cluster->rpc_deadline_ms, &store->link, err)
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
