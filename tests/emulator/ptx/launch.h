// The scheduler. Blocks, warps and lanes run in a shuffled order, so that races show.
#include "memory.h"

enum { STACK_BYTES = 256 * 1024 + 1088 };  // not a power of two, which would thrash the cache

static void kernel(const u64 *arguments);
static const u64 *kernel_arguments;

static void thread_main(void) {
  kernel(kernel_arguments);
  pause_at(DONE);
}

static u64 random_below(u64 limit) {
  static u64 x = 88172645463325252;  // xorshift, with a fixed seed so that failures repeat
  x ^= x << 13, x ^= x >> 7, x ^= x << 17;
  return x % limit;
}

static u64 gcd(u64 a, u64 b) { return b ? gcd(b, a % b) : a; }

// Adding it again and again, modulo `count`, visits every number below `count`.
static u64 random_stride(u64 count) {
  u64 stride = random_below(count) + 1;
  while (gcd(stride, count) != 1) stride++;
  return stride;
}

// Runs a warp up to the block's next barrier, and returns how many of its threads wait there.
static int run_warp(int warp) {
  for (int order = random_below(32);;) {
    int in_state[STATES] = {0};
    for (int lane = 0; lane < 32 && !*error; lane++) {
      thread = 32 * warp + (lane ^ order);
      if (fibers[thread].state != DONE) switch_stack(&scheduler_stack, fibers[thread].stack);
      in_state[fibers[thread].state]++;
    }
    if (*error || !in_state[WARP_BARRIER]) return in_state[BLOCK_BARRIER];
    if (in_state[WARP_BARRIER] != 32) strcpy(error, "a warp diverged at a collective");
  }
}

static void run_block(int threads, u8 *stacks) {
  memset(shared + SHARED_START, POISON, shared_bytes);
  branches = 0;
  for (int t = 0; t < threads; t++) {
    // As if the fiber had called switch_stack, which will "return" to thread_main.
    void **return_address = (void **)(stacks + (t + 1ul) * STACK_BYTES) - 2;
    *return_address = thread_main;
    fibers[t].stack = return_address - SAVED_REGISTERS;
    fibers[t].state = READY;
    pending[t].count = pending[t].groups = 0;
  }
  for (int warps = threads / 32, waiting = threads; waiting && !*error;) {
    int first = random_below(warps), stride = random_stride(warps);
    waiting = 0;
    for (int n = 0; n < warps; n++) waiting += run_warp((first + n * stride) % warps);
    if (waiting % threads && !*error) strcpy(error, "a block diverged at a barrier");
  }
}

// Returns what went wrong, or "".
const char *launch(const u32 *sizes, int threads, int shared_size, const u64 *arguments,
                   Extent *allowed, int allowed_count) {
  for (int axis = 0; axis < 3; axis++) grid[axis] = sizes[axis];
  shared_bytes = shared_size, kernel_arguments = arguments;
  extents = allowed, extent_count = allowed_count;
  *error = 0;

  u8 *stacks = malloc((u64)threads * STACK_BYTES);
  u64 blocks = grid[0] * grid[1] * grid[2], stride = random_stride(blocks);
  block = random_below(blocks);
  for (u64 n = 0; n < blocks && !*error; n++, block = (block + stride) % blocks) {
    block_id[0] = block % grid[0];
    block_id[1] = block / grid[0] % grid[1];
    block_id[2] = block / grid[0] / grid[1];
    run_block(threads, stacks);
  }
  free(stacks);
  for (int n = 0; n < extent_count; n++) free(extents[n].writers);
  return error;
}
