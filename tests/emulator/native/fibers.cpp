// Fibers, and the choice of which one runs. ucontext only starts them: its switch makes a system call, and setjmp's
// does not. They are kept from launch to launch.
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "machine.h"

namespace emulator {

Position position;
Thread* self;

namespace {

constexpr size_t STACK_BYTES = 192 << 10, GUARD_BYTES = 64 << 10;

struct Fiber {
  jmp_buf start, paused;
};

std::deque<Fiber> fibers;  // by rank
jmp_buf host;
const std::vector<Thread*>* ranked;
void (*thread_body)();
std::vector<u64> ready;   // a bit for each rank, other than the running thread's
size_t first_ready_word;  // no word before it has a bit set

int first_ready() {
  while (first_ready_word < ready.size() && !ready[first_ready_word]) ++first_ready_word;
  return first_ready_word < ready.size() ? first_ready_word * 64 + __builtin_ctzll(ready[first_ready_word]) : -1;
}

[[noreturn]] void run_next() {
  const int rank = first_ready();
  self = nullptr;
  if (rank < 0) _longjmp(host, 1);
  ready[rank / 64] &= ~(1ull << rank % 64);
  self = (*ranked)[rank];
  position.thread = self->index;
  position.block = self->block->index;
  position.shared_base = self->block->rank << RANK_SHIFT | SHARED_START;
  const bool resumes = self->started;
  self->started = true;
  _longjmp(resumes ? fibers[rank].paused : fibers[rank].start, 1);
}

void switch_away() {
  if (!_setjmp(fibers[self->rank].paused)) run_next();
}

// This frame is never left, so every thread that the fiber runs can start from it.
void fiber_main() {
  if (!_setjmp(fibers.back().start)) _longjmp(host, 1);
  thread_body();
  run_next();
}

void add_fiber() {
  char* memory = (char*)mmap(nullptr, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (memory == MAP_FAILED || mprotect(memory, GUARD_BYTES, PROT_NONE)) fault("there is no memory for another fiber");
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = memory + GUARD_BYTES;
  context.uc_stack.ss_size = STACK_BYTES - fibers.size() % 64 * 960;  // staggered, or all would share a few cache sets
  makecontext(&context, fiber_main, 0);
  fibers.emplace_back();
  if (!_setjmp(host)) setcontext(&context);
}

}  // namespace

void run_threads(const std::vector<Thread*>& threads, void (*body)()) {
  while (fibers.size() < threads.size()) add_fiber();
  ranked = &threads, thread_body = body;
  ready.assign((threads.size() + 63) / 64, 0);
  for (Thread* thread : threads) wake(thread);
  if (!_setjmp(host)) run_next();
}

void wait(Waiters& waiters, const char* purpose) {
  self->waiting_at = purpose;
  waiters.push_back(self);
  switch_away();
}

void wake(Thread* thread) {
  ready[thread->rank / 64] |= 1ull << thread->rank % 64;
  first_ready_word = std::min<size_t>(first_ready_word, thread->rank / 64);
}

void wake_all(Waiters& waiters) {
  for (Thread* thread : waiters) wake(thread);
  waiters.clear();
}

void yield() {
  if (const int rank = first_ready(); rank >= 0 && rank < self->rank) wake(self), switch_away();
}

}  // namespace emulator
