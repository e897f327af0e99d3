#include "server/usage.h"

#include "common/wire/endpoint.h"

/* clang-format off */
#define FLAG(name_, value_, help_) {.name = (name_), .value = (value_), .help = (help_)}
#define FLAGS(...) ((const struct flag[]){__VA_ARGS__, {0}})

#define SECRET_FLAG FLAG("--secret-file", "FILE", "The servers' secret, if they have one.")

const struct usage pserver_usages[] = {
    {.name = "run",
     .summary = "Hold a share of the tables of any number of jobs. This is the default.",
     .synopsis = "pserver [run] [OPTION]...",
     .description =
         "Holds a share of the tables of each job that trainers bring to it. It prints "
         "'listening on HOST:PORT' when it is ready. On SIGTERM or Ctrl-C it has its jobs save a "
         "checkpoint, and then stops. A second Ctrl-C stops it at once.\n"
         "The exit status is 0 if it was stopped, 1 if it or a job's last save failed, and 2 if a "
         "setting is wrong.",
     /* Each but the first sets the key of the same name in settings.c. */
     .flags = FLAGS(
         FLAG("--conf", "FILE",
              "Read settings from this YAML file, in which each flag is a key, with _ for -. It "
              "may also set stop_timeout, max_message and max_connections. Flags win over it."),
         FLAG("--listen", "HOST:PORT",
              "The address to listen on. The default is " DEFAULT_ENDPOINT ", and port 0 picks a "
              "free one. An IPv6 address goes in brackets."),
         FLAG("--root", "DIR",
              "Jobs can reach only the files under this folder. The default is the working "
              "directory."),
         FLAG("--threads", "N", "The number of event loops. The default is one for each core."),
         FLAG("--memory", "SIZE",
              "The limit on resident memory, such as 64GiB. The default is 90% of the cgroup's "
              "limit, or of the RAM."),
         FLAG("--secret-file", "FILE",
              "Admit only those who have this secret, over TLS. Without it, the server admits "
              "only its own user and root, on loopback."),
         FLAG("--insecure", NULL,
              "Allow any address with no secret. Whoever reaches the port can then read and "
              "change the tables."),
         FLAG("--metrics", "HOST:PORT", "Serve /metrics and /healthz over HTTP, to everybody."),
         FLAG("--exit-when-done", NULL,
              "Exit once the jobs are over, with status 0 if the last one finished and 1 if it "
              "failed or was abandoned.")),
     .examples = "pserver\n"
                 "pserver --listen 0.0.0.0:6164 --root /var/lib/sherd --secret-file sherd.key"},

    {.name = "status",
     .summary = "Show the jobs on running servers.",
     .synopsis = "pserver status [HOST:PORT]... [OPTION]...",
     .description =
         "Shows each job's step, rows and memory, and which of its trainers are absent or late. "
         "It asks " DEFAULT_ENDPOINT " by default, and exits with status 1 if a server is silent "
         "for 3 seconds.",
     .flags = FLAGS(FLAG("--json", NULL, "Print one JSON object for each server."), SECRET_FLAG),
     .examples = "pserver status ps0:6164 ps1:6164 --secret-file sherd.key"},

    {.name = "drop",
     .summary = "Free the memory of an abandoned job.",
     .synopsis = "pserver drop JOB [HOST:PORT]... [OPTION]...",
     .description =
         "Frees the tables of each job of this name that has no live trainer, and exits with "
         "status 2 if there is none. The job's checkpoints stay. It asks " DEFAULT_ENDPOINT " by "
         "default.",
     .flags = FLAGS(SECRET_FLAG),
     .examples = "pserver drop ads ps0:6164 ps1:6164 --secret-file sherd.key"},

    {0},
};
/* clang-format on */
