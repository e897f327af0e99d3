/* Trainers that mostly follow the protocol, with some requests damaged or out of turn. Each must
 * get a sound reply or be told to wait, and nothing may be written outside the root.
 *
 * Whatever its type, a request carries a likely value in every field whose key is known here, and
 * any field may be damaged. So a new field needs no change to this file, as long as its key
 * has one type in all requests. */
#include "test/fuzz/fuzz_wire.h"

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/base/thread.h"
#include "common/checkpoint/manifest.h"
#include "common/table/table.h"
#include "common/wire/payload.h"
#include "common/wire/placement.h"
#include "common/wire/rank_flags.h"
#include "server/handlers.h"

#include <dirent.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    RANKS = 2,
    TABLES = 2,
    SCENES = 12,
    /* A save may wait for sends that never come. The server is then stopped. */
    PATIENCE_MS = 50,
};

/* Likely values, by their keys on the wire. */
struct known {
    uint64_t type, id, generation, old_generation, rank, token, attempt, trainers, workers, shards;
    uint64_t sync, supervised, deadline_ms, kind, bf16, sequence, steps, step, epochs, keep;
    uint64_t hold_step, save_id, replicas, ranks_max, version, layout, is_confirmed, is_first;
    double weight;
    struct bytes schema, marks, manifest, members, placement, partitions;
    char name[8], dir[8], cause[16];
};

#define NUMBER(key) RECORD_FIELD(struct known, key, RECORD_INTEGER)
#define BYTES(key) RECORD_FIELD(struct known, key, RECORD_BYTES)
#define TEXT(key) RECORD_FIELD(struct known, key, RECORD_TEXT)

static const struct record_field known_fields[] = {
    NUMBER(type),
    NUMBER(id),
    NUMBER(generation),
    NUMBER(old_generation),
    NUMBER(rank),
    NUMBER(token),
    NUMBER(attempt),
    NUMBER(trainers),
    NUMBER(workers),
    NUMBER(shards),
    NUMBER(sync),
    NUMBER(supervised),
    NUMBER(deadline_ms),
    NUMBER(kind),
    NUMBER(bf16),
    NUMBER(sequence),
    NUMBER(steps),
    NUMBER(step),
    NUMBER(epochs),
    NUMBER(keep),
    NUMBER(hold_step),
    NUMBER(save_id),
    NUMBER(replicas),
    NUMBER(ranks_max),
    NUMBER(version),
    NUMBER(layout),
    NUMBER(is_confirmed),
    NUMBER(is_first),
    BYTES(members),
    BYTES(placement),
    BYTES(partitions),
    BYTES(schema),
    BYTES(marks),
    BYTES(manifest),
    TEXT(name),
    TEXT(dir),
    TEXT(cause),
    RECORD_FIELD(struct known, weight, RECORD_FLOAT),
    RECORD_FIELD_AS("base", struct known, manifest, RECORD_BYTES),
    RECORD_FIELD_AS("target", struct known, placement, RECORD_BYTES),
    RECORD_FIELD_AS("table", struct known, name, RECORD_TEXT),
    {0}};

struct play {
    struct service service;
    struct membership members[RANKS];
    uint64_t *accepted;
    uint64_t damage_odds;

    /* What the trainers believe. */
    struct known known;
    struct table_spec tables[TABLES];
    struct schema schema;
    uint64_t marks[RANKS];
    struct buffer encoded_schema, files, manifest, placement;
    struct partition_set owned;

    struct serving serving;
    struct membership *member;
    struct monitor monitor;
    bool is_served, has_returned;
};

/* The disk's speed would set the fuzzer's. */
int fsync(int fd)
{
    (void)fd;
    return 0;
}

static void wake(void *context)
{
    (void)context;
}

static void *serve(void *argument)
{
    struct play *play = argument;
    play->is_served = handle_request(&play->service, play->member, &play->serving);
    monitor_lock(&play->monitor);
    play->has_returned = true;
    monitor_notify(&play->monitor);
    monitor_unlock(&play->monitor);
    return NULL;
}

static void serve_slowly(struct play *play)
{
    struct thread thread = {0};
    struct error err;
    play->has_returned = false;
    require(thread_start(&thread, "slow", serve, play, &err) == STATUS_OK, err.message);
    monitor_lock(&play->monitor);
    for (uint64_t end = clock_ms() + PATIENCE_MS; !play->has_returned && clock_ms() < end;) {
        monitor_wait_ms(&play->monitor, PATIENCE_MS);
    }
    bool has_returned = play->has_returned;
    monitor_unlock(&play->monitor);
    if (!has_returned) {
        jobs_stop(play->service.jobs);
    }
    thread_join(&thread);
    require(play->is_served, "a slow request was told to wait");
}

static void append_rows(const struct play *play, const struct message *request, struct buffer *out)
{
    const struct schema *schema = &play->schema;
    struct message shape = *request;
    if (request->type == MESSAGE_SEND) {
        shape.send.kind %= WRITE_KIND_COUNT;
    } else {
        shape.prefetch.kind %= READ_KIND_COUNT;
    }
    struct rows rows[TABLES] = {{.count = draw(5)}, {.count = draw(3)}};
    require(payload_reserve(&shape, schema, rows, out), "no memory");
    for (size_t t = 0; t < schema->count; t++) {
        size_t width = rows[t].values == NULL ? 0 : payload_width(&shape, &schema->tables[t]);
        for (size_t i = 0; i < rows[t].count; i++) {
            ((uint64_t *)rows[t].ids)[i] = one_in(4) ? awkward_integer(i) : draw(16);
        }
        for (size_t i = 0; i < rows[t].count * width; i++) {
            rows[t].values[i] = (float)draw(8) / 4;
        }
    }
    if (request->type == MESSAGE_SEND && request->send.bf16) {
        payload_narrow(out, payload_value_bytes(&shape, schema, rows));
    }
}

/* Sets serving.request, and returns the block that it points into: one of the exact size. */
static void *receive(struct play *play, const struct known *known)
{
    struct buffer storage[8] = {{0}}, payload = {0}, body = {0};
    struct message request;
    struct error err;
    record_encode(known_fields, known, &storage[0]);
    require(message_decode(&(struct bytes){storage[0].data, storage[0].size}, &request, &err) ==
                STATUS_OK,
            err.message);
    bool is_damaged = one_in(play->damage_odds);
    for (size_t i = is_damaged ? draw(COUNT_OF(storage)) : 0; i > 0; i--) {
        damage_field(&request, &storage[i]);
    }
    append_rows(play, &request, &payload);
    if (is_damaged && one_in(3)) {
        damage_bytes(&payload);
    }
    size_t header_bytes = body_begin(&body, &request);
    size_t payload_at = body.size;
    buffer_append(&body, payload.data, payload.size);
    uint8_t *block = realloc(body.data, body.size);
    require(message_decode(&(struct bytes){block, header_bytes}, &play->serving.request, &err) ==
                STATUS_OK,
            err.message);
    play->serving.request.payload = (struct bytes){block + payload_at, payload.size};
    buffer_fini(&payload);
    for (size_t i = 0; i < COUNT_OF(storage); i++) {
        buffer_fini(&storage[i]);
    }
    return block;
}

/* Returns whether the request was accepted. `reply` lasts until the next one. */
static bool ask(struct play *play, size_t rank, uint64_t type, struct message *reply)
{
    struct known request = play->known;
    request.type = type;
    request.id = 1 + draw(1000);
    request.rank = rank;
    request.token += rank;
    request.marks = (struct bytes){play->marks, request.trainers * sizeof(uint64_t)};
    request.manifest = buffer_bytes(&play->manifest);
    request.sequence = play->marks[rank];
    request.old_generation = request.generation - 1;
    request.kind = one_in(4) ? draw(WRITE_KIND_COUNT) : 0;
    request.bf16 = one_in(4);
    request.placement = buffer_bytes(&play->placement);
    request.version -= type == MESSAGE_AWAIT_PLACEMENT;
    if (type == MESSAGE_READ_PARTITIONS) {
        request.partitions = (struct bytes){&play->owned, sizeof play->owned};
    }
    void *block = receive(play, &request);

    struct serving *serving = &play->serving;
    serving->arrived_ms = clock_ms();
    play->member = &play->members[rank];
    if (message_has(serving->request.type, NEEDS_DISK)) {
        serve_slowly(play);
    } else {
        serve(play);
    }
    free(block);
    if (!play->is_served) {
        return false;
    }
    struct error err;
    struct bytes header = {serving->packet.body.data, serving->packet.header_bytes};
    require(message_decode(&header, reply, &err) == STATUS_OK, err.message);
    require(reply->type == MESSAGE_REPLY && reply->id == serving->request.id, "not its reply");
    require(reply->status == STATUS_OK || reply->error[0] != '\0', "a refusal has no cause");
    bool is_accepted = reply->status == STATUS_OK && serving->request.type == type;
    play->accepted[type] += is_accepted;
    return is_accepted;
}

static bool tell(struct play *play, size_t rank, uint64_t type)
{
    struct message reply;
    return ask(play, rank, type, &reply);
}

static void tell_all(struct play *play, uint64_t type)
{
    for (size_t rank = 0; rank < play->known.trainers; rank++) {
        tell(play, rank, type);
    }
}

static void hang_up(struct play *play, size_t rank)
{
    struct membership *member = &play->members[rank];
    if (member->job != NULL) {
        shard_disconnect(hosted_job_shard(member->job), &member->seat);
        jobs_release(play->service.jobs, member->job);
    }
    *member = (struct membership){0};
}

/* A new version, which gives the one server all partitions. */
static void place(struct play *play)
{
    static struct placement placement;
    placement_init(&placement, 1);
    require(placement_set_address(&placement, 0, "localhost:1"), "no room for an address");
    placement.roles[0] = ROLE_WANTED | ROLE_MEMBER;
    for (size_t p = 0; p < PARTITION_COUNT; p++) {
        placement.owners[p][0] = 0;
    }
    placement.version = placement.layout = play->known.layout = ++play->known.version;
    play->owned = placement_partitions(&placement, 0, false);
    buffer_clear(&play->placement);
    placement_encode(&placement, &play->placement);
    tell(play, 0, MESSAGE_PLACE);
}

static void move(struct play *play)
{
    tell(play, 0, MESSAGE_RESIZE);
    tell(play, 0, MESSAGE_PULL);
    tell(play, 0, MESSAGE_READ_PARTITIONS);
    place(play);
    tell_all(play, MESSAGE_AWAIT_PLACEMENT);
    tell(play, 0, MESSAGE_SHED);
}

/* Another generation on the same tables. */
static void go_on(struct play *play, uint64_t type)
{
    play->known.generation++;
    play->known.generation -= !tell(play, 0, type);
}

static void load(struct play *play)
{
    if (play->known.replicas > 0) {
        place(play);
    }
    play->known.generation++;
    tell(play, 0, MESSAGE_LOAD);
    tell(play, 0, MESSAGE_SEND);
    tell(play, 0, MESSAGE_HOLD);
    tell(play, 0, MESSAGE_OPEN);
}

static void train(struct play *play)
{
    struct message reply;
    for (size_t rank = 0; rank < play->known.trainers; rank++) {
        tell(play, rank, MESSAGE_PREFETCH);
        tell(play, rank, MESSAGE_FETCH_BARRIER);
        play->marks[rank] += tell(play, rank, MESSAGE_SEND);
    }
    tell_all(play, MESSAGE_BATCH_BARRIER);
    if (ask(play, 0, MESSAGE_STATE, &reply)) {
        play->known.step = reply.state.step;
    }
}

/* Any member of a struct that has only numbers from `first` on. */
static void damage_number(void *record, size_t first, size_t end)
{
    uint64_t value;
    char *member = (char *)record + first + draw((end - first) / sizeof value) * sizeof value;
    memcpy(&value, member, sizeof value);
    value = awkward_integer(value);
    memcpy(member, &value, sizeof value);
}

static void save(struct play *play)
{
    struct known *known = &play->known;
    struct message reply;
    known->hold_step = known->step;
    if (ask(play, 0, MESSAGE_HOLD, &reply) && reply.hold_reply.marks.size > 0) {
        memcpy(play->marks, reply.hold_reply.marks.data,
               MIN_OF(reply.hold_reply.marks.size, sizeof play->marks));
    }
    known->hold_step = HOLD_NEVER;
    known->save_id++;
    if (!ask(play, 0, MESSAGE_SAVE, &reply)) {
        return;
    }
    buffer_clear(&play->files);
    buffer_append(&play->files, reply.save_reply.files.data, reply.save_reply.files.size);
    buffer_append(&play->files, reply.save_reply.bases.data, reply.save_reply.bases.size);
    struct manifest manifest = {.save_id = known->save_id,
                                .step = known->step,
                                .shards = 1,
                                .trainers = known->trainers,
                                .workers = 1,
                                .marks = {play->marks, known->trainers * sizeof(uint64_t)},
                                .tables = known->schema};
    /* Before the checksum is made, or nothing would get past it. */
    if (one_in(play->damage_odds)) {
        damage_number(&manifest, 0, offsetof(struct manifest, marks));
        manifest.name = (struct bytes){0}; /* It lies among the numbers, and is none. */
    } else if (one_in(play->damage_odds)) {
        damage_bytes(&play->files);
    }
    manifest.files = buffer_bytes(&play->files);
    buffer_clear(&play->manifest);
    manifest_encode(&manifest, &play->manifest);
    tell(play, 0, MESSAGE_COMMIT);
    tell(play, 0, MESSAGE_SWEEP);
    tell(play, 0, one_in(4) ? MESSAGE_RETIRE : MESSAGE_STATE);
}

static void act(struct play *play)
{
    size_t rank = draw(play->known.trainers);
    switch (draw(play->known.replicas > 0 ? 16 : 12)) {
    case 0:
        load(play);
        break;
    case 1:
        hang_up(play, rank);
        play->known.attempt++;
        tell(play, rank, MESSAGE_JOIN);
        break;
    case 2:
        tell_all(play, MESSAGE_COMPLETE);
        go_on(play, MESSAGE_ADVANCE);
        break;
    case 3:
    case 4:
        save(play);
        break;
    case 5:
    case 6:
    case 7:
        tell(play, rank, draw(MESSAGE_TYPE_COUNT));
        break;
    case 12:
    case 13:
        move(play);
        break;
    case 14:
    case 15:
        go_on(play, MESSAGE_REGROUP);
        break;
    default:
        train(play);
    }
}

static void describe_job(struct play *play)
{
    for (size_t t = 0; t < TABLES; t++) {
        play->tables[t] =
            (struct table_spec){.name = {(char)('a' + t)},
                                .dim = 1 + draw(20),
                                .init_range = 0.1,
                                .dense = t > 0 && one_in(2),
                                .optimizer = {draw(OPTIMIZER_TYPE_COUNT), 0.1, .epsilon = 1e-8,
                                              .beta1 = 0.9, .beta2 = 0.9}};
    }
    play->schema = (struct schema){.tables = play->tables, .count = 1 + draw(TABLES)};
    /* Most are refused, so it tries for a few that are not. */
    for (size_t i = draw(8); i > 0; i--) {
        struct table_spec *spec = &play->tables[draw(TABLES)];
        struct table_spec sound = *spec;
        damage_number(spec, sizeof spec->name, sizeof *spec);
        if (schema_check(&play->schema, &(struct error){""}) != STATUS_OK || spec->dim > 1024) {
            *spec = sound;
        }
    }
    schema_encode(&play->schema, &play->encoded_schema);
    play->known = (struct known){.name = "a",
                                 .dir = "job",
                                 .cause = "on purpose",
                                 .schema = buffer_bytes(&play->encoded_schema),
                                 .trainers = 1 + draw(RANKS),
                                 .sync = draw(2),
                                 .supervised = draw(2),
                                 .workers = 1,
                                 .shards = 1,
                                 .token = 1,
                                 .deadline_ms = 600000,
                                 .weight = 1,
                                 .steps = 1,
                                 .epochs = 1,
                                 .keep = 2,
                                 .is_confirmed = 1,
                                 .is_first = 1,
                                 .hold_step = HOLD_NEVER};
    /* A job whose servers and trainers may come and go. */
    if (one_in(4)) {
        static const uint8_t members[][RANKS] = {{RANK_MEMBER}, {RANK_MEMBER, RANK_MEMBER}};
        play->known.sync = play->known.supervised = play->known.replicas = 1;
        play->known.ranks_max = RANKS;
        play->known.members = (struct bytes){members[play->known.trainers - 1], RANKS};
    }
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    return remove(path);
}

static void clear_root(void)
{
    require(nftw("root", remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0, "cannot remove the root");
    DIR *folder = opendir(".");
    size_t entries = 0;
    while (folder != NULL && readdir(folder) != NULL) {
        entries++;
    }
    require(folder != NULL && closedir(folder) == 0 && entries == 2, "a file is outside the root");
}

void fuzz_requests(uint64_t accepted[MESSAGE_TYPE_COUNT])
{
    static struct server_settings settings = {.max_message = 1 << 20};
    require(mkdir("root", S_IRWXU) == 0 && realpath("root", settings.resolved_root) != NULL,
            "the folder is not empty");
    struct shard_host host = {.root = settings.resolved_root, .wake = wake};
    struct play play = {.service = {.settings = &settings, .jobs = jobs_create(&host)},
                        .damage_odds = 2 + draw(12)};
    play.accepted = accepted;
    monitor_init(&play.monitor);
    describe_job(&play);
    tell_all(&play, MESSAGE_JOIN);
    load(&play);
    for (size_t scene = 0; scene < SCENES; scene++) {
        act(&play);
        enum status outcome;
        jobs_tick(play.service.jobs, &outcome, &(struct error){""});
        require(outcome < STATUS_COUNT, "no status");
    }
    for (size_t rank = 0; rank < RANKS; rank++) {
        hang_up(&play, rank);
    }
    tell(&play, 0, draw(MESSAGE_TYPE_COUNT));
    hang_up(&play, 0);

    jobs_destroy(play.service.jobs);
    monitor_fini(&play.monitor);
    packet_fini(&play.serving.packet);
    buffer_fini(&play.serving.reply.storage);
    buffer_fini(&play.serving.widened);
    buffer_fini(&play.encoded_schema);
    buffer_fini(&play.files);
    buffer_fini(&play.manifest);
    buffer_fini(&play.placement);
    clear_root();
}
