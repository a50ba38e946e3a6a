// Callers race for the pool while its workers spin, sleep and steal. Built with ThreadSanitizer, this reports
// any step that is not ordered after the one before. It also checks that each unit runs exactly once.
#include "pykernels/runtime.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { CALLERS = 3, MOST_THREADS = 5, STEPS = 8, UNITS = 97, SCRATCH_BYTES = 64 };

// Stands for an ndarray object, whose data pointer is at offset zero.
typedef struct {
    void *data;
} array;

typedef struct {
    int64_t counts[2][UNITS];
} tally;

// Reads what other threads wrote in the last step, and passes it through this thread's scratch.
static void count_up(const void *args, const pk_context *context, int64_t begin, int64_t end) {
    const int parity = *(const int *)args;
    tally *shared = (tally *)context->slots[2];
    volatile int64_t *scratch = (int64_t *)context->scratch;
    for (int64_t unit = begin; unit < end; unit++) {
        *scratch = shared->counts[parity][UNITS - 1 - unit];
        shared->counts[!parity][unit] += *scratch + 1;
    }
}

// The plan is freed after each run, as a late worker must not touch it.
static void run_once(unsigned seed) {
    static const int parities[2] = {0, 1};
    static const uint8_t is_little[PK_MAX_CORES] = {1};
    pk_step *steps = malloc(STEPS * sizeof *steps);
    int64_t expected[2] = {0};
    for (int i = 0; i < STEPS; i++) {
        seed = seed * 1103515245 + 12345;
        const int threads = 1 + (seed >> 8) % MOST_THREADS, chunks = 1 + (seed >> 16) % UNITS;
        const int *parity = &parities[i % 2];
        steps[i] = (pk_step){count_up, parity, parity, is_little, UNITS, chunks, threads};
        expected[!*parity] += expected[*parity] + 1;
    }
    const pk_plan plan = {steps, STEPS, .array_count = 2, .scratch_bytes = SCRATCH_BYTES};
    tally *result = calloc(1, sizeof *result);
    const array workspace = {malloc(MOST_THREADS * SCRATCH_BYTES)}, output = {result};
    pk_run(&plan, (uintptr_t[]){(uintptr_t)&workspace, (uintptr_t)&output});
    for (int i = 0; i < 2 * UNITS; i++) {
        if (result->counts[i % 2][i / 2] == expected[i % 2]) continue;
        fprintf(stderr, "unit %d ran too often, or not at all\n", i / 2);
        exit(1);
    }
    free(workspace.data), free(result), free(steps);
}

static void *call_repeatedly(void *rounds) {
    for (int round = 0; round < *(int *)rounds; round++) {
        if (round % 64 == 0) pk_set_spin(round / 64 % 2);
        run_once((unsigned)round);
    }
    return 0;
}

int main(int count, char **words) {
    int rounds = count > 1 ? atoi(words[1]) : 1000;
    pthread_t callers[CALLERS];
    call_repeatedly(&rounds);
    for (int i = 0; i < CALLERS; i++) pthread_create(&callers[i], 0, call_repeatedly, &rounds);
    for (int i = 0; i < CALLERS; i++) pthread_join(callers[i], 0);
    printf("%d runs were right\n", rounds * (1 + CALLERS));
}
