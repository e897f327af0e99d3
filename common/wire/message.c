#include "common/wire/message.h"

#include <string.h>

/* A field's key is its member's name, and its encoding follows from the member's type. */
#define TYPE_OF(member)                                                                            \
    _Generic((member), uint64_t: RECORD_INTEGER, double: RECORD_FLOAT, char *: RECORD_TEXT, struct bytes: RECORD_BYTES)
#define FIELD(owner, key, path)                                                                    \
    RECORD_FIELD_AS(#key, struct owner, path, TYPE_OF(((struct owner *)0)->path))
#define HEADER(key) FIELD(message, key, key)
#define IN(body, key) FIELD(message, key, body.key) /* NOLINT(bugprone-macro-parentheses) */
#define IN_SUMMARY(body, key) FIELD(job_summary, key, body.key) /* NOLINT(bugprone-macro-*) */
#define SUMMARY(key) FIELD(job_summary, key, key)
#define LATE(key) FIELD(late_rank, key, key)

#define REQUEST_HEADER HEADER(type), HEADER(id), HEADER(generation), HEADER(ending), HEADER(layout)
#define REPLY_HEADER HEADER(type), HEADER(id), HEADER(answers), HEADER(status), HEADER(error)
#define REQUEST(...) ((const struct record_field[]){REQUEST_HEADER, __VA_ARGS__, {0}})
#define REPLY(...) ((const struct record_field[]){REPLY_HEADER, __VA_ARGS__, {0}})
#define STATE(in)                                                                                  \
    in(state, phase), in(state, generation), in(state, step), in(state, run), in(state, fresh),    \
        in(state, epochs), in(state, events), in(state, trainers), in(state, complete),            \
        in(state, absent), in(state, first_absent), in(state, held), in(state, saving),            \
        in(state, save_wanted), in(state, saved_step), in(state, failure), in(state, stopping),    \
        in(state, was_interrupted), in(state, rows), in(state, bytes), in(state, barrier),         \
        in(state, marks), in(state, communicator), in(state, old_generation),                      \
        in(state, rank_flags)

#define FOUND                                                                                      \
    REPLY(IN(found, placement), IN(found, slot), IN(found, phase), IN(found, step),                \
          IN(found, saved_step), IN(found, moving), IN(found, trainers), IN(found, has_leader),    \
          IN(found, process))

static const struct message_spec specs[MESSAGE_TYPE_COUNT] = {
    [MESSAGE_REPLY] = {"other", FROM_ANY_RANK, 0, NULL, NULL},
    [MESSAGE_HEARTBEAT] = {"heartbeat", FROM_ANYONE, 0, REQUEST(IN(heartbeat, deadline_ms)), NULL},
    [MESSAGE_STATUS] = {"status", FROM_ANYONE, 0, NULL, REPLY(IN(status_reply, jobs))},
    [MESSAGE_DROP] = {"drop", FROM_ANYONE, 0, REQUEST(IN(drop, name)),
                      REPLY(IN(drop_reply, dropped))},
    [MESSAGE_LIST] = {"list", FROM_ANYONE, NEEDS_DISK, REQUEST(IN(catalog, dir)),
                      REPLY(IN(list_reply, steps), IN(list_reply, runs),
                            IN(list_reply, is_replacing), IN(list_reply, vanished_step),
                            IN(list_reply, vanished_fresh))},
    [MESSAGE_READ_MANIFEST] = {"read_manifest", FROM_ANYONE, NEEDS_DISK,
                               REQUEST(IN(catalog, dir), IN(catalog.read_manifest, step)),
                               REPLY(IN(manifest_reply, manifest), IN(manifest_reply, damage))},
    [MESSAGE_VERIFY] = {"verify", FROM_ANYONE, NEEDS_DISK,
                        REQUEST(IN(catalog, dir), IN(catalog.verify, manifest),
                                IN(catalog.verify, tasks), IN(catalog.verify, shard),
                                IN(catalog.verify, marks_damage)),
                        REPLY(IN(verify_reply, faults), IN(verify_reply, damage))},
    [MESSAGE_LOCATE] = {"locate", FROM_ANYONE, NEEDS_DISK,
                        REQUEST(IN(catalog, dir), IN(catalog.locate, manifest)),
                        REPLY(IN(locate_reply, copies), IN(locate_reply, machine))},
    [MESSAGE_READ_ROWS] = {"read_rows", FROM_ANYONE, NEEDS_DISK,
                           REQUEST(IN(catalog, dir), IN(catalog.read_rows, step),
                                   IN(catalog.read_rows, save_id), IN(catalog.read_rows, table),
                                   IN(catalog.read_rows, shard), IN(catalog.read_rows, offset)),
                           REPLY(IN(rows_reply, excerpt), IN(rows_reply, file_bytes))},
    [MESSAGE_PRUNE] = {"prune", FROM_ANYONE, NEEDS_DISK,
                       REQUEST(IN(catalog, dir), IN(catalog.prune, step),
                               IN(catalog.prune, save_id), IN(catalog.prune, kept_steps),
                               IN(catalog.prune, dry_run)),
                       REPLY(IN(prune_reply, files), IN(prune_reply, bytes))},
    [MESSAGE_JOIN] = {"join", FROM_ANYONE, 0,
                      REQUEST(IN(join, name), IN(join, dir), IN(join, host), IN(join, schema),
                              IN(join, settings), IN(join, trainers), IN(join, workers),
                              IN(join, sync), IN(join, supervised), IN(join, read_only),
                              IN(join, shard), IN(join, shards), IN(join, rank),
                              IN(join, deadline_ms), IN(join, token), IN(join, attempt),
                              IN(join, rejoin), IN(join, fresh), IN(join, replicas),
                              IN(join, is_by_name), IN(join, supersedes), IN(join, dropped_in),
                              IN(join, ranks_max), IN(join, failover_ms)),
                      REPLY(IN(join_reply, message_bytes_max), IN(join_reply, dropped_steps))},
    [MESSAGE_STATE] = {"state", FROM_ANY_RANK, ANY_GENERATION | AFTER_FINISH,
                       REQUEST(IN(watch, events), IN(watch, wait_ms), IN(watch, is_ready)),
                       REPLY(STATE(IN))},
    [MESSAGE_READ_ROUND] = {"read_round", FROM_ANY_RANK,
                            ANY_GENERATION | AFTER_FINISH | FIRST_SERVER, NULL,
                            REPLY(IN(round_reply, phase), IN(round_reply, generation),
                                  IN(round_reply, round), IN(round_reply, taken))},
    [MESSAGE_CHECKSUMS] = {"checksums", FROM_ANY_RANK, ANY_GENERATION | AFTER_FINISH,
                           REQUEST(IN(checksums, list), IN(checksums, wants_all)),
                           REPLY(IN(checksums_reply, list))},
    [MESSAGE_PREFETCH] = {"prefetch", FROM_ANY_RANK, 0,
                          REQUEST(IN(prefetch, kind), IN(prefetch, bf16), IN(prefetch, step)),
                          NULL},
    [MESSAGE_SEND] = {"send", FROM_ANY_RANK, ORDERED,
                      REQUEST(IN(send, kind), IN(send, bf16), IN(send, worker), IN(send, sequence),
                              IN(send, leaf), IN(send, steps), IN(send, weight),
                              IN(send, weight_unit)),
                      REPLY(IN(step_reply, step))},
    [MESSAGE_BATCH_BARRIER] = {"batch_barrier", FROM_ANY_RANK, ORDERED,
                               REQUEST(IN(barrier, step), IN(barrier, no_wait)),
                               REPLY(IN(step_reply, step))},
    [MESSAGE_FETCH_BARRIER] = {"fetch_barrier", FROM_ANY_RANK, 0, REQUEST(IN(barrier, step)),
                               REPLY(IN(step_reply, step))},
    [MESSAGE_COMPLETE] = {"complete", FROM_ANY_RANK, ORDERED, NULL, REPLY(IN(step_reply, step))},
    [MESSAGE_WANT_SAVE] = {"want_save", FROM_ANY_RANK, 0, REQUEST(IN(want_save, failure)),
                           REPLY(IN(step_reply, step))},
    [MESSAGE_ABORT] = {"abort", FROM_ANY_RANK, ANY_GENERATION | ANY_PLACEMENT | ENDS_JOB,
                       REQUEST(IN(abort, status), IN(abort, cause)), NULL},
    [MESSAGE_FINISH] = {"finish", FROM_ANY_RANK,
                        NEEDS_DISK | ANY_GENERATION | ANY_PLACEMENT | ENDS_JOB, NULL, NULL},
    [MESSAGE_LOAD] = {"load", FROM_RANK_0, NEEDS_DISK | ANY_GENERATION,
                      REQUEST(IN(load, step), IN(load, run), IN(load, fresh), IN(load, marks),
                              IN(load, manifest), IN(load, dir), IN(load.from, sources),
                              IN(load.from, addresses)),
                      NULL},
    [MESSAGE_OPEN] = {"open", FROM_RANK_0, 0,
                      REQUEST(IN(open, epochs), IN(open, round), IN(open, taken),
                              IN(open, communicator), IN(open, members)),
                      NULL},
    [MESSAGE_ADVANCE] = {"advance", FROM_RANK_0, ANY_GENERATION,
                         REQUEST(IN(advance, old_generation), IN(advance, epochs),
                                 IN(advance, round), IN(advance, taken)),
                         NULL},
    [MESSAGE_REGROUP] = {"regroup", FROM_RANK_0, ANY_GENERATION,
                         REQUEST(IN(regroup, old_generation), IN(regroup, step),
                                 IN(regroup, epochs), IN(regroup, hold_step), IN(regroup, members)),
                         NULL},
    [MESSAGE_HOLD] = {"hold", FROM_RANK_0, 0, REQUEST(IN(hold, hold_step), IN(hold, may_stop)),
                      REPLY(IN(hold_reply, step), IN(hold_reply, marks))},
    [MESSAGE_SAVE] = {"save", FROM_RANK_0, NEEDS_DISK,
                      REQUEST(IN(save, save_id), IN(save, step), IN(save, hold_step),
                              IN(save, as_it_is), IN(save, marks), IN(save, base), IN(save, shard),
                              IN(save, shards), IN(save, partitions)),
                      REPLY(IN(save_reply, step), IN(save_reply, files), IN(save_reply, bases))},
    [MESSAGE_COMMIT] = {"commit", FROM_RANK_0, NEEDS_DISK,
                        REQUEST(IN(commit, manifest), IN(commit, is_finished)), NULL},
    [MESSAGE_COPY] = {"copy", FROM_RANK_0, NEEDS_DISK | ANY_GENERATION,
                      REQUEST(IN(copy, manifest), IN(copy, depth), IN(copy, commits),
                              IN(copy, shard), IN(copy, tasks), IN(copy.from, sources),
                              IN(copy.from, addresses)),
                      REPLY(IN(copy_reply, trouble))},
    [MESSAGE_SWEEP] = {"sweep", FROM_RANK_0, NEEDS_DISK,
                       REQUEST(IN(sweep, step), IN(sweep, keep), IN(sweep, best_step),
                               IN(sweep, copied_step), IN(sweep, replaced_step),
                               IN(sweep, spared_save), IN(sweep, has_run), IN(sweep, run),
                               IN(sweep, was_interrupted), IN(sweep, is_finished)),
                       NULL},
    [MESSAGE_RETIRE] = {"retire", FROM_RANK_0, NEEDS_DISK,
                        REQUEST(IN(retire, manifest), IN(retire, kept_steps),
                                IN(retire, in_previous)),
                        NULL},
    [MESSAGE_VANISHED] = {"vanished", FROM_ANY_RANK, NEEDS_DISK | ANY_GENERATION,
                          REQUEST(IN(vanished, step), IN(vanished, fresh)), NULL},
    [MESSAGE_FIND_JOB] = {"find_job", FROM_ANYONE, 0, REQUEST(IN(find, name), IN(find, dir)),
                          FOUND},
    [MESSAGE_RESIZE] = {"resize", FROM_ANYONE, 0,
                        REQUEST(IN(find, name), IN(find, dir), IN(find, resize), IN(find, wanted)),
                        FOUND},
    [MESSAGE_AWAIT_PLACEMENT] = {"await_placement", FROM_ANY_RANK,
                                 ANY_GENERATION | ANY_PLACEMENT | AFTER_FINISH,
                                 REQUEST(IN(await, version)), FOUND},
    [MESSAGE_PLACE] =
        {"place", FROM_RANK_0, ANY_GENERATION | ANY_PLACEMENT | AFTER_FINISH,
         REQUEST(IN(place, round), IN(place, version), IN(place, slot), IN(place, placement),
                 IN(place, only_asks), IN(place, is_update), IN(place, is_confirmed),
                 IN(place, gate), IN(place, moving), IN(place, resize)),
         REPLY(IN(place_reply, round), IN(place_reply, version), IN(place_reply, phase),
               IN(place_reply, generation), IN(place_reply, step), IN(place_reply, gate),
               IN(place_reply, is_sealed), IN(place_reply, has_surplus),
               IN(place_reply, is_stopping), IN(place_reply, is_leaving), IN(place_reply, absent),
               IN(place_reply, bytes), IN(place_reply, placement), IN(place_reply, resize),
               IN(place_reply, wanted))},
    [MESSAGE_PULL] = {"pull", FROM_RANK_0, NEEDS_DISK | ANY_GENERATION | ANY_PLACEMENT,
                      REQUEST(IN(pull, version), IN(pull, target), IN(pull, is_first),
                              IN(pull, is_gentle), IN(pull, is_last), IN(pull, expected_bytes),
                              IN(pull, deadline_ms)),
                      REPLY(IN(pull_reply, duration_ms))},
    [MESSAGE_READ_PARTITIONS] = {"read_partitions", FROM_ANYONE, NEEDS_DISK | ANY_PLACEMENT,
                                 REQUEST(IN(partitions, name), IN(partitions, dir),
                                         IN(partitions, version), IN(partitions, table_index),
                                         IN(partitions, takes_all), IN(partitions, since),
                                         IN(partitions, cursor), IN(partitions, partitions),
                                         IN(partitions, wants_ledger)),
                                 REPLY(IN(partitions_reply, rows), IN(partitions_reply, cursor),
                                       IN(partitions_reply, step), IN(partitions_reply, is_over))},
    [MESSAGE_SHED] = {"shed", FROM_RANK_0, NEEDS_DISK | ANY_GENERATION | ANY_PLACEMENT,
                      REQUEST(IN(pull, version)), NULL},
};

const struct record_field job_summary_fields[] = {
    SUMMARY(name), SUMMARY(dir),       SUMMARY(shard),  SUMMARY(shards),   SUMMARY(hosts),
    SUMMARY(late), SUMMARY(placement), SUMMARY(moving), STATE(IN_SUMMARY), {0}};
const struct record_field late_rank_fields[] = {
    LATE(rank),        LATE(host),         LATE(reason), LATE(is_awaited),
    LATE(duration_ms), LATE(steps_behind), {0}};

const struct message_spec *message_spec(uint64_t type)
{
    return &specs[type < MESSAGE_TYPE_COUNT ? type : MESSAGE_REPLY];
}

bool message_has(uint64_t type, enum trait trait)
{
    return message_spec(type)->traits & trait;
}

bool message_is_for_catalog(uint64_t type)
{
    return message_spec(type)->sender == FROM_ANYONE && message_has(type, NEEDS_DISK) &&
           type != MESSAGE_READ_PARTITIONS;
}

const struct record_field *message_fields(const struct message *message)
{
    static const struct record_field bare_request[] = {REQUEST_HEADER, {0}};
    static const struct record_field bare_reply[] = {REPLY_HEADER, {0}};
    bool is_reply = message->type == MESSAGE_REPLY;
    const struct record_field *fields =
        is_reply ? message_spec(message->answers)->reply : message_spec(message->type)->request;
    return fields != NULL ? fields : is_reply ? bare_reply : bare_request;
}

void message_set_shard(struct message *request, size_t shard, size_t shards)
{
    if (request->type == MESSAGE_JOIN) {
        request->join.shard = shard;
        request->join.shards = shards;
    } else if (request->type == MESSAGE_VERIFY) {
        request->catalog.verify.shard = shard;
    } else if (request->type == MESSAGE_SAVE) {
        request->save.shard = shard;
        request->save.shards = shards;
    } else if (request->type == MESSAGE_COPY) {
        request->copy.shard = shard;
    }
}

const char *phase_name(uint64_t phase)
{
    static const char *const names[PHASE_COUNT] = {"new",     "loading",  "loaded",
                                                   "running", "finished", "failed"};
    return phase < PHASE_COUNT ? names[phase] : "unknown";
}

void message_encode(const struct message *message, struct buffer *out)
{
    record_encode(message_fields(message), message, out);
}

enum status message_decode(struct bytes *input, struct message *message, struct error *err)
{
    /* A first pass finds out which body it has. */
    static const struct record_field selectors[] = {HEADER(type), HEADER(answers), {0}};
    memset(message, 0, sizeof *message);
    TRY(record_decode(selectors, &(struct bytes){input->data, input->size}, message, err));
    TRY(record_decode(message_fields(message), input, message, err));
    /* A status from a later release is still a failure, and AGAIN never leaves a shard. */
    if (message->status >= STATUS_COUNT || message->status == STATUS_AGAIN) {
        message->status = STATUS_PROTOCOL;
    }
    return STATUS_OK;
}

uint64_t integer_at(struct bytes integers, size_t index)
{
    uint64_t value;
    ASSERT(index < integers.size / sizeof value);
    memcpy(&value, (const uint8_t *)integers.data + index * sizeof value, sizeof value);
    return value;
}
