#include "common/base/log.h"
#include "common/base/sandbox.h"
#include "common/base/systemd.h"
#include "common/conf/flags.h"
#include "server/admin.h"
#include "server/listen_and_serve.h"

#include <signal.h>
#include <string.h>

static const char usage[] =
    "usage: pserver [OPTION]...                      host the tables of any number of jobs\n"
    "       pserver status [HOST:PORT]... [--json]   show the jobs on running servers\n"
    "       pserver drop JOB [HOST:PORT]...          free an abandoned job's memory\n"
    "\n"
    "  --conf FILE          read these settings from YAML; flags win over it\n"
    "  --listen HOST:PORT   default 127.0.0.1:6164; port 0 picks a free one\n"
    "  --root DIR           checkpoints stay under it; default the working directory\n"
    "  --threads N          event loops; default one for each core\n"
    "  --memory SIZE        a limit, as in 64GiB; default 90% of the cgroup's, or of the RAM\n"
    "  --secret-file FILE   admit only those who have this secret, over TLS; status and drop\n"
    "                       take it too\n"
    "  --insecure           with no secret, admit anybody on any address; the default is only\n"
    "                       the server's own user and root, on loopback\n"
    "  --metrics HOST:PORT  serve /metrics and /healthz over HTTP\n"
    "  --exit-when-done     exit once the jobs are over: 0 if the last finished, else 1\n";

static enum status run(int argc, char **argv, struct error *err)
{
    if (argc > 1 && strcmp(argv[1], "status") == 0) {
        return admin_status(argc - 2, argv + 2, err);
    }
    if (argc > 1 && strcmp(argv[1], "drop") == 0) {
        return admin_drop(argc - 2, argv + 2, err);
    }
    struct server_settings settings;
    enum status status = settings_load(&settings, argc - 1, argv + 1, err);
    if (status == STATUS_OK && sandbox_is_service()) {
        status = sandbox_check_output("--root", settings.resolved_root, err);
    }
    if (status == STATUS_OK) {
        status = listen_and_serve(&settings, err);
    }
    settings_fini(&settings);
    return status;
}

int main(int argc, char **argv)
{
    if (arguments_answer_help(argc, argv, "pserver", usage)) {
        return 0;
    }
    /* A closed pipe and a file over its size limit are errors to report, not reasons to die. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    log_open("pserver");
    systemd_open();
    struct error err;
    enum status status = run(argc, argv, &err);
    if (status != STATUS_OK) {
        sandbox_explain(&err);
        log_error("%s", err.message);
    }
    return status_exit_code(status);
}
