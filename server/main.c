#include "common/base/log.h"
#include "common/base/sandbox.h"
#include "common/base/systemd.h"
#include "server/admin.h"
#include "server/listen_and_serve.h"
#include "server/usage.h"

#include <signal.h>
#include <string.h>

static enum status run(int argc, char **argv, struct error *err)
{
    if (argc > 1 && strcmp(argv[1], "status") == 0) {
        return admin_status(argc - 2, argv + 2, err);
    }
    if (argc > 1 && strcmp(argv[1], "drop") == 0) {
        return admin_drop(argc - 2, argv + 2, err);
    }
    struct server_settings settings;
    int words = argc > 1 && strcmp(argv[1], "run") == 0 ? 2 : 1;
    enum status status = settings_load(&settings, argc - words, argv + words, err);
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
    if (help_answer(argc, argv, "pserver", pserver_usages)) {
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
