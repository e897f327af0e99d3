#include "trainer/cli/service.h"

#include "common/base/log.h"
#include "common/base/sandbox.h"
#include "common/base/systemd.h"
#include "trainer/cli/service_status.h"
#include "trainer/cli/watchdog.h"
#include "trainer/store/store.h"

#include <stdlib.h>

static struct {
    bool is_started, saves;
    struct restarts restarts;
    struct watchdog watchdog;
} service;

static enum status check_paths(const struct job *job, bool starts_servers, struct error *err)
{
    bool is_remote = job->cluster.pservers.count > 0 && !starts_servers;
    if (is_remote || starts_servers) {
        TRY(store_check_secret(job, err));
    }
    if (!is_remote && job->checkpoint.dir.local != NULL) {
        TRY(sandbox_check_output("checkpoint.dir", job->checkpoint.dir.local, err));
    }
    if (job->train.log_dir.local != NULL) {
        TRY(sandbox_check_output("train.log_dir", job->train.log_dir.local, err));
    }
    return STATUS_OK;
}

enum status service_start(const struct job *job, bool starts_servers, struct error *err)
{
    if (!systemd_is_listening() && !sandbox_is_service()) {
        return STATUS_OK;
    }
    service.is_started = true;
    service.saves = job->checkpoint.dir.local != NULL;
    systemd_say_status("starting");
    const char *folder = getenv("RUNTIME_DIRECTORY");
    if (sandbox_is_service() && folder != NULL) {
        TRY(restarts_begin(&service.restarts, folder, job->cluster.rpc_deadline_ms, err));
    }
    TRY(check_paths(job, starts_servers, err));
    TRY(watchdog_start(&service.watchdog, err));
    return service_status_start(&service.restarts, err);
}

void service_stop_threads(void)
{
    service_status_stop();
    watchdog_stop(&service.watchdog);
}

static void say_finished(void)
{
    /* The manager takes an end before readiness for a failure. */
    systemd_say_ready();
    systemd_say_status("finished");
    if (sandbox_is_service() && systemd_is_listening()) {
        log_info("the job is finished. While its unit is enabled, each boot %s; "
                 "`systemctl disable` ends that",
                 service.saves ? "verifies its checkpoint and exits" : "trains it anew");
    }
}

int service_finish(enum status status, struct error *err)
{
    service_stop_threads();
    restarts_end(&service.restarts, status, err);
    if (status != STATUS_OK) {
        sandbox_explain(err);
    }
    if (!service.is_started) {
        return status_exit_code(status);
    }
    if (status == STATUS_OK) {
        say_finished();
        return 0;
    }
    systemd_say_status(err->message);
    if (status == STATUS_CANCELLED && sandbox_is_service()) {
        log_info("%s", err->message);
        return SERVICE_EXIT_STOPPED;
    }
    return status_exit_code(status);
}
