#include "trainer/data/share.h"

#include <stdlib.h>

/* An epoch lasts as long as its largest share. Past this much above the mean, it is cheaper for all
 * trainers to read every file. */
#define IMBALANCE_MAX 1.15

/* To a file or a block. */
struct claim {
    uint64_t size;
    uint32_t index;
};

struct dealer {
    size_t trainers;
    struct claim *claims;
    uint64_t *loads; /* [trainers] */
    uint32_t *owners;
};

static int compare_claims(const void *left, const void *right)
{
    const struct claim *a = left;
    const struct claim *b = right;
    if (a->size != b->size) {
        return a->size > b->size ? -1 : 1;
    }
    return a->index < b->index ? -1 : a->index > b->index;
}

/* Gives each claim, largest first, to the trainer with the least. True if that is fair. */
static bool deal(const struct dealer *dealer, size_t count)
{
    uint64_t *loads = memset(dealer->loads, 0, dealer->trainers * sizeof *loads);
    qsort(dealer->claims, count, sizeof dealer->claims[0], compare_claims);
    uint64_t total = 0;
    uint64_t heaviest = 0;
    for (const struct claim *claim = dealer->claims; claim < dealer->claims + count; claim++) {
        uint32_t lightest = 0;
        for (uint32_t rank = 1; rank < dealer->trainers; rank++) {
            lightest = loads[rank] < loads[lightest] ? rank : lightest;
        }
        dealer->owners[claim->index] = lightest;
        loads[lightest] += claim->size;
        total += claim->size;
        heaviest = MAX_OF(heaviest, loads[lightest]);
    }
    return count >= dealer->trainers &&
           (double)heaviest * (double)dealer->trainers <= IMBALANCE_MAX * (double)total;
}

static bool deal_files(const struct dealer *dealer, const struct dataset *dataset)
{
    /* Sources of unknown size have 0, and count alike. */
    for (uint32_t i = 0; i < dataset->file_count; i++) {
        dealer->claims[i] = (struct claim){MAX_OF(dataset->files[i].size, 1), i};
    }
    return deal(dealer, dataset->file_count);
}

/* In a round, a rank knows the layouts of its own files only. */
static bool deal_blocks(const struct dealer *dealer, const struct dataset *dataset)
{
    uint32_t count = 0;
    for (size_t i = 0; !dataset->is_round && i < dataset->file_count; i++) {
        const struct layout *layout = dataset->files[i].layout;
        if (layout->block_starts == NULL) {
            return false;
        }
        for (size_t block = 0; block < layout->block_count; block++, count++) {
            uint64_t rows = layout->block_starts[block + 1] - layout->block_starts[block];
            dealer->claims[count] = (struct claim){rows, count};
        }
    }
    return deal(dealer, count);
}

static bool owns_a_block(const uint32_t *owners, const struct data_file *file, size_t rank)
{
    for (size_t block = 0; block < file->layout->block_count; block++) {
        if (owners[file->first_block + block] == rank) {
            return true;
        }
    }
    return false;
}

static void divide(struct share *share, const struct dataset *dataset, size_t rank,
                   const struct dealer *dealer)
{
    bool by_files = deal_files(dealer, dataset);
    bool by_blocks = !by_files && deal_blocks(dealer, dataset);
    share->block_owners = by_blocks ? dealer->owners : NULL;
    share->stride = by_files || by_blocks ? 1 : dealer->trainers;
    share->offset = by_files || by_blocks ? 0 : rank;
    for (uint32_t i = 0; i < dataset->file_count; i++) {
        if (by_files ? dealer->owners[i] == rank
                     : !by_blocks || owns_a_block(dealer->owners, &dataset->files[i], rank)) {
            share->files[share->file_count++] = i;
            share->bytes += dataset->files[i].size;
        }
    }
}

enum status share_init(struct share *share, const struct dataset *dataset, size_t rank,
                       size_t trainers, struct error *err)
{
    size_t most = MAX_OF(dataset->file_count, dataset->block_count);
    *share = (struct share){.files = memory_aligned(dataset->file_count, sizeof(uint32_t))};
    struct dealer dealer = {trainers, memory_aligned(most, sizeof(struct claim)),
                            memory_aligned(trainers, sizeof(uint64_t)),
                            memory_aligned(most, sizeof(uint32_t))};
    bool allocated = share->files != NULL && dealer.claims != NULL && dealer.owners != NULL &&
                     dealer.loads != NULL;
    if (allocated) {
        divide(share, dataset, rank, &dealer);
    }
    free(dealer.claims);
    free(dealer.loads);
    if (share->block_owners == NULL) {
        free(dealer.owners);
    }
    return allocated ? STATUS_OK : FAIL_NO_MEMORY(err);
}

void share_fini(struct share *share)
{
    free(share->files);
    free(share->block_owners);
    *share = (struct share){0};
}
