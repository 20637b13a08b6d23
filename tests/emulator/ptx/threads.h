// Each GPU thread is a fiber, which runs until it reaches a barrier.
#pragma once
#include <stdarg.h>
#include <stdio.h>

#include "numbers.h"

enum { MAX_THREADS = 1024, MAX_BRANCHES = 1 << 29 };
typedef enum { READY, WARP_BARRIER, BLOCK_BARRIER, DONE, STATES } State;

static u64 grid[3], block_id[3], block, branches;  // `block` numbers the blocks of all three axes
static int thread;
static struct { void *stack; State state; } fibers[MAX_THREADS];
static void *scheduler_stack;
static const char *place = "";  // the line of Python behind the instruction being run
static char error[1024];
#define LANE (thread % 32)

// Saves the registers that a callee must keep, and resumes whoever left the stack `to`.
// swapcontext would do, but it makes a system call.
enum { SAVED_REGISTERS = 6 };
void switch_stack(void **from, void *to) __attribute__((visibility("hidden")));
__asm__(".pushsection .text; switch_stack:"
        "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
        "mov %rsp, (%rdi); mov %rsi, %rsp;"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret; .popsection");

static void pause_at(State state) {
  fibers[thread].state = state;
  switch_stack(&fibers[thread].stack, scheduler_stack);
}

// Ends the launch.
static __attribute__((noreturn)) void fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(error, sizeof error, format, arguments);
  va_end(arguments);
  for (;;) pause_at(DONE);
}

static __attribute__((noreturn)) void fault(const char *what) {
  fail("%s at %s, in block %lu, thread %d", what, place, block, thread);
}

// A launch holds the GIL, so no timeout in Python could end it.
static __attribute__((noinline)) void count_branch(void) {
  if (++branches > MAX_BRANCHES) fault("an endless loop");
}

// One array serves every warp, since a warp runs on alone until a block's barrier.
static u64 lanes[32];

static void share(u64 word, u32 members) {
  if (members != ~0u) fail("the emulator lacks collectives of part of a warp");
  lanes[LANE] = word;
  pause_at(WARP_BARRIER);
}
