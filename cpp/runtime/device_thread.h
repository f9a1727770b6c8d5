// The one thread that does a device's work. ONNX Runtime keeps graph recordings for each thread and never frees them,
// and on CUDA a synchronisation in one thread breaks a capture in any other.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <string>

namespace ortgen {

class DeviceThread {
 public:
  // The thread of that name, which lives as long as the process.
  static DeviceThread& named(const std::string& name);

  // Runs `work` after that of earlier callers, waits for it, and throws what it throws. So that this cannot deadlock,
  // `work` must take no lock that anyone holds while calling here. What it logs is written by the caller.
  // If `alone`, the threads of all other devices pause meanwhile, unless this is called from within other work.
  void run(const std::function<void()>& work, bool alone = false);
  // True in a forked process, where `run` calls `work` itself.
  bool stayed_with_parent() const;

 private:
  struct Job;
  struct Group;

  explicit DeviceThread(Group& group);
  void serve();
  void perform(Job& job);
  template <class Ready>
  void wait(std::unique_lock<std::mutex>& lock, Ready ready);

  Group& group_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job*> jobs_;
};

}  // namespace ortgen
