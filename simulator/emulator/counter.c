/* Counts instructions and cycles as unicorn enters each block. Python is called only when it has to be. */
#include <stdint.h>

/* declarations */
typedef struct {
    uint32_t address, size, instructions, cycles, watched;
    uint32_t taken;        /* the cycles that it costs to leave by a branch */
    uint32_t mispredicted; /* or to leave the other way than `history`, a counter from 0 to 3, expects */
    uint32_t history;
} block;

typedef struct {
    uint32_t sets, ways;
    uint32_t *lines; /* of each set, the latest first. A line's number plus 1, so that 0 is none */
} cache;

typedef struct {
    uint32_t address, size, line_bytes, wait_states;
    cache code, data;
    uint8_t *storage;
    uint64_t *cycles;
} slow_memory;

typedef struct {
    slow_memory *memory;
    uint32_t offset;
} slow_window;

typedef struct {
    uint64_t instructions, cycles, next_tick, alarm;
    uint32_t current, fall_through;
    void (*describe)(block *);
    void (*arrive)(uint32_t);
    void (*tick)(void);
    int (*ring)(void);
    void (*misaligned)(uint32_t, uint32_t);
    slow_memory *slow;
    uint32_t slow_count;
    block blocks[65536];
} counter;

void count_block(void *engine, uint64_t address, uint32_t size, counter *state);
void check_alignment(void *engine, int kind, uint64_t address, int size, int64_t value, counter *state);
uint64_t read_slowly(void *engine, uint64_t offset, unsigned size, slow_window *window);
void write_slowly(void *engine, uint64_t offset, unsigned size, uint64_t value, slow_window *window);
/* end of declarations */

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED
#endif

/* Charges the wait states for each line of those bytes that the cache lacks. */
static void touch(const slow_memory *memory, const cache *cache, uint32_t offset, uint32_t size)
{
    for (uint32_t line = offset / memory->line_bytes; line * memory->line_bytes < offset + size; line++) {
        uint32_t *const set = cache->lines + line % cache->sets * cache->ways, carried = line + 1, way = 0;
        do {
            const uint32_t displaced = set[way];
            set[way] = carried;
            carried = displaced;
        } while (carried != line + 1 && ++way < cache->ways);
        if (way == cache->ways)
            *memory->cycles += memory->wait_states;
    }
}

EXPORTED uint64_t read_slowly(void *engine, uint64_t offset, unsigned size, slow_window *window)
{
    (void)engine;
    const uint32_t start = window->offset + (uint32_t)offset;
    uint64_t value = 0;
    touch(window->memory, &window->memory->data, start, size);
    while (size--)
        value = value << 8 | window->memory->storage[start + size];
    return value;
}

EXPORTED void write_slowly(void *engine, uint64_t offset, unsigned size, uint64_t value, slow_window *window)
{
    (void)engine;
    const uint32_t start = window->offset + (uint32_t)offset;
    touch(window->memory, &window->memory->data, start, size);
    for (unsigned i = 0; i < size; i++, value >>= 8)
        window->memory->storage[start + i] = (uint8_t)value;
}

EXPORTED void check_alignment(void *engine, int kind, uint64_t address, int size, int64_t value, counter *state)
{
    (void)engine, (void)kind, (void)value;
    if (address & (uint64_t)(size - 1))
        state->misaligned((uint32_t)address, (uint32_t)size);
}

static uint32_t cost_of_leaving(block *last, int taken)
{
    if (!last->mispredicted)
        return taken ? last->taken : 0;
    const int expected = last->history >= 2;
    last->history += taken ? last->history < 3 : -(last->history > 0);
    return taken != expected ? last->mispredicted : taken ? last->taken : 0;
}

EXPORTED void count_block(void *engine, uint64_t address, uint32_t size, counter *state)
{
    (void)engine;
    if (state->cycles >= state->alarm && state->ring())
        return; /* the block does not run now */
    state->cycles += cost_of_leaving(&state->blocks[(uint16_t)(state->current >> 1)], address != state->fall_through);
    block *entry = &state->blocks[(uint16_t)(address >> 1)];
    if (entry->address != address || entry->size != size) {
        entry->address = (uint32_t)address;
        entry->size = size;
        state->describe(entry);
    }
    state->current = (uint32_t)address;
    state->fall_through = (uint32_t)address + size;
    if (entry->watched)
        state->arrive((uint32_t)address);
    state->instructions += entry->instructions;
    state->cycles += entry->cycles;
    for (uint32_t i = 0; i < state->slow_count; i++)
        if ((uint32_t)address - state->slow[i].address < state->slow[i].size)
            touch(&state->slow[i], &state->slow[i].code, (uint32_t)address - state->slow[i].address, size);
    if (state->instructions >= state->next_tick)
        state->tick();
}
