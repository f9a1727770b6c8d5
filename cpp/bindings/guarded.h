// Makes Python threads take turns on a model's object that serves one thread at a time.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>
#include <utility>

#include "bindings/gil.h"
#include "model/model.h"
#include "runtime/errors.h"

namespace ortgen::bindings {

// Nobody waits for the lock while holding the GIL, so its holder may always take the GIL for a callback. The actions
// must not touch Python objects.
template <class T>
class Guarded {
 public:
  template <class... Arguments>
  explicit Guarded(Arguments&&... arguments) : object_(std::forward<Arguments>(arguments)...) {}

  // Calls action(object) with the GIL released.
  template <class Action>
  auto releasing_gil(Action action) {
    const std::scoped_lock in_use(object_.model().fork_guard());
    refuse_deadlock();
    const WithoutGil released;
    const std::scoped_lock lock(mutex_);
    return as_user(action);
  }

  // The same, but keeps the GIL unless it has to wait: on a busy interpreter, getting it back takes milliseconds.
  template <class Action>
  auto keeping_gil(Action action) {
    const std::scoped_lock in_use(object_.model().fork_guard());
    refuse_deadlock();
    const std::unique_lock lock(mutex_, std::try_to_lock);
    return lock ? as_user(action) : releasing_gil(action);
  }

  // For the few calls that are safe from any thread at any time.
  T& unguarded() { return object_; }

 private:
  void refuse_deadlock() const {
    if (user_ == std::this_thread::get_id()) {
      throw ArgumentError("this object cannot be used from a callback or signal handler that interrupted it");
    }
  }

  template <class Action>
  auto as_user(Action& action) {
    struct Leave {
      std::atomic<std::thread::id>& user;
      ~Leave() { user = std::thread::id(); }
    } leave{user_};
    user_ = std::this_thread::get_id();
    return action(object_);
  }

  T object_;
  std::mutex mutex_;
  std::atomic<std::thread::id> user_;
};

}  // namespace ortgen::bindings
