#include "common/base/json.h"
#include "trainer/cli/subcommands.h"
#include "trainer/store/resize_job.h"

#include <stdio.h>

enum status command_resize(struct invocation *invocation, struct error *err)
{
    size_t servers;
    TRY(resize_job(&invocation->job, invocation->stop, &servers, err));
    if (invocation->json) {
        json_print(JSON_MEMBERS({"event", json_text("done")}, {"servers", json_count(servers)}));
    } else {
        printf("the job is on %zu server%s\n", servers, servers == 1 ? "" : "s");
    }
    return STATUS_OK;
}
