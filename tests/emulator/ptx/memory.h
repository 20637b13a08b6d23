// Checked access to global and shared memory.
#pragma once
#include <stdlib.h>
#include <string.h>

#include "threads.h"

enum { POISON = 0xff };
typedef enum { LOAD, STORE, ATOMIC } Access;

typedef struct {
  u64 start, end;
  bool touched, written;
  u16 *writers;  // for each byte, a tag of the block that stored to it, or 0
} Extent;

static Extent *extents;
static int extent_count;

// Blocks run in no order, so if two store to one place, either value may stay.
static void claim(Extent *extent, u64 address, int size) {
  if (!extent->writers) extent->writers = calloc(extent->end - extent->start, sizeof(u16));
  u16 *writers = extent->writers + (address - extent->start), tag = block % UINT16_MAX + 1;
  for (int n = 0; n < size; n++) {
    if (writers[n] && writers[n] != tag) fault("two blocks store to one element");
    writers[n] = tag;
  }
}

static __attribute__((noinline)) void *global_memory(u64 address, int size, Access access) {
  if (address & (size - 1)) fault("a misaligned address");
  for (Extent *extent = extents; extent < extents + extent_count; extent++) {
    if (address < extent->start || address >= extent->end || extent->end - address < size) continue;
    if (access == STORE) claim(extent, address, size);
    extent->touched = true;
    extent->written |= access != LOAD;
    return (void *)address;
  }
  fault(access == LOAD ? "a load out of bounds" : "a store out of bounds");
}

#define SHARED_START 1024ull  // as on sm_90
static u8 shared[228 * 1024];
static u64 shared_bytes;

static __attribute__((noinline)) void *shared_memory(u32 address, int size, Access access) {
  if (address & (size - 1)) fault("a misaligned shared address");
  if (address < SHARED_START || address - SHARED_START + size > shared_bytes)
    fault("a shared address out of bounds");
  return shared + address;
}

// cp.async poisons its target at once, and lands as late as the program allows.
enum { MAX_COPIES = 128 };
typedef struct { u8 *target, *source; int size, present, group; } Copy;
static struct { Copy copies[MAX_COPIES]; int count, groups; } pending[MAX_THREADS];

static void start_copy(u64 target, u64 source, int size, int present) {
  typeof(*pending) *mine = &pending[thread];
  if (mine->count == MAX_COPIES) fault("more copies under way than the emulator holds");
  Copy copy = {shared_memory(target, size, STORE), NULL, size, present, mine->groups};
  if (present) copy.source = global_memory(source, size, LOAD);
  memset(copy.target, POISON, size);
  mine->copies[mine->count++] = copy;
}

static void commit_copies(void) { pending[thread].groups++; }

static void await_copies(int groups_left) {
  typeof(*pending) *mine = &pending[thread];
  int kept = 0;
  for (Copy *copy = mine->copies; copy < mine->copies + mine->count; copy++) {
    if (copy->group >= mine->groups - groups_left) {
      mine->copies[kept++] = *copy;
    } else {
      memset(copy->target, 0, copy->size);
      if (copy->present) memcpy(copy->target, copy->source, copy->present);
    }
  }
  mine->count = kept;
}
