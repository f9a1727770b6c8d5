#include "bindings/fork.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

#include "runtime/errors.h"

namespace ortgen::bindings {
namespace {

// The wait must end, because a lock's holder may itself be waiting for the GIL, as in a log callback.
constexpr auto kForkPatience = std::chrono::seconds(2);

std::atomic<int> possible_holders = 0;
thread_local bool is_possible_holder = false;
int forks = 0;
bool lost_locks = false;

bool set_possible_holder(bool may) {
  possible_holders += may - is_possible_holder;
  return std::exchange(is_possible_holder, may);
}

bool others_may_hold_locks() { return possible_holders > int{is_possible_holder}; }

void before_fork() {
  const auto deadline = std::chrono::steady_clock::now() + kForkPatience;
  while (others_may_hold_locks() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

void in_forked_child() {
  ++forks;
  lost_locks = lost_locks || others_may_hold_locks();
  possible_holders = is_possible_holder;
}

[[maybe_unused]] const int kForkHandlers = pthread_atfork(before_fork, nullptr, in_forked_child);

}  // namespace

MayHoldLocks::MayHoldLocks(bool may) : before_(set_possible_holder(may)) {}
MayHoldLocks::~MayHoldLocks() { set_possible_holder(before_); }

int fork_depth() { return forks; }
bool locks_are_lost() { return lost_locks; }

void throw_if_locks_are_lost() {
  if (lost_locks) {
    throw ArgumentError(
        "this process was forked while another thread was running a model, so it cannot run one: fork while models "
        "are idle, or use the spawn start method");
  }
}

}  // namespace ortgen::bindings
