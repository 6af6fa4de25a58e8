// How a launch ends badly: with a message, and never by taking the process with it.
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

#include <cstdarg>
#include <cstdio>

#include "machine.h"

namespace emulator {
namespace {

constexpr int TRAPS[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
constexpr int TRAP_COUNT = sizeof(TRAPS) / sizeof(int);

char message[8192];
jmp_buf escape;
pthread_t launching_thread;
struct sigaction usual_handlers[TRAP_COUNT];

void restore_handlers() {
  for (int i = 0; i < TRAP_COUNT; ++i) sigaction(TRAPS[i], &usual_handlers[i], nullptr);
}

void on_trap(int signal, siginfo_t* info, void*) {
  if (!pthread_equal(pthread_self(), launching_thread)) return restore_handlers();  // not ours: it will trap again
  fault("the kernel's own code trapped (%s, at address %p)", strsignal(signal), info->si_addr);
}

std::string describe_wait(const Thread& thread) {
  if (thread.exited) return "have exited";
  char text[200];
  if (const Mbarrier* barrier = thread.waiting_on)
    snprintf(text, sizeof text,
             "wait on the mbarrier at offset %u, whose phase %u lacks %d of %d arrivals and %lld bytes",
             barrier->offset, barrier->phases, barrier->missing_arrivals, barrier->arrivals, barrier->missing_bytes);
  else snprintf(text, sizeof text, "wait at %s", thread.waiting_at);
  return text;
}

}  // namespace

void fault(const char* format, ...) {
  int prefix = 0;
  if (self) prefix = snprintf(message, sizeof message, "block %u, thread %d: ", self->block->index, self->index);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message + prefix, sizeof message - prefix, format, arguments);
  va_end(arguments);
  _longjmp(escape, 1);
}

void report_deadlock() {
  static std::string report;  // static, since a fault runs no destructors
  report.clear();
  for (const Block& block : cluster.blocks)
    for (u32 first = 0, end = 0; first < launch.threads; first = end) {
      const std::string state = describe_wait(block.threads[first]);
      while (end < launch.threads && describe_wait(block.threads[end]) == state) ++end;
      char who[80];
      snprintf(who, sizeof who, "\n  block %u, threads %u to %u ", block.index, first, end - 1);
      report.append(who).append(state);
    }
  fault("deadlock:%s", report.c_str());
}

const char* catch_faults(void (*function)()) {
  static char trap_stack[1 << 16];  // a fiber that has overflowed its own has no room for a handler
  stack_t stack{trap_stack, 0, sizeof trap_stack}, usual_stack;
  sigaltstack(&stack, &usual_stack);
  struct sigaction handler = {};
  handler.sa_sigaction = on_trap;
  handler.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
  launching_thread = pthread_self();
  for (int i = 0; i < TRAP_COUNT; ++i) sigaction(TRAPS[i], &handler, &usual_handlers[i]);

  message[0] = 0;
  if (!_setjmp(escape)) function();

  self = nullptr;
  restore_handlers();
  sigaltstack(&usual_stack, nullptr);
  return message[0] ? message : nullptr;
}

}  // namespace emulator
