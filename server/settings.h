/* settings.h: pserver's settings, from pserver.yaml and the flags. Read-only once loaded. */
#pragma once

#include "common/base/file.h"
#include "common/conf/conf.h"

struct server_settings {
    const char *listen;
    const char *metrics; /* NULL if there is none. */
    struct conf_path root;
    uint64_t threads;
    uint64_t memory; /* 0 for the default. */
    uint64_t max_message;
    uint64_t max_connections;
    struct conf_path secret_file;
    uint64_t stop_timeout; /* In milliseconds. */
    bool insecure;
    bool exit_when_done;
    char resolved_root[PATH_MAX];
    struct conf *conf;
};

/* Reads the arguments after the program's name. settings_fini is safe after a failure too. */
MUST_USE enum status settings_load(struct server_settings *settings, int argc, char **argv,
                                   struct error *err);
void settings_fini(struct server_settings *settings);
