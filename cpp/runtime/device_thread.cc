#include "runtime/device_thread.h"

#include <chrono>
#include <exception>
#include <map>
#include <shared_mutex>
#include <thread>

#include "os/os.h"
#include "runtime/log.h"

namespace ortgen {
namespace {

// Waking a thread takes tens of microseconds, and a decode step on a GPU may take only a thousand.
constexpr std::chrono::milliseconds kPollingTime{2};

thread_local const DeviceThread* serving = nullptr;

}  // namespace

struct DeviceThread::Job {
  const std::function<void()>& work;
  bool alone;
  HeldLog log;
  std::exception_ptr error;
  bool done = false;
};

// The threads of one process.
struct DeviceThread::Group {
  const uint32_t process = os::process_id();
  std::map<std::string, DeviceThread*> threads;
  std::shared_mutex working;
  std::mutex gate;  // Held while waiting for `working`, so that busy devices cannot starve a job that must be alone.
};

DeviceThread& DeviceThread::named(const std::string& name) {
  static std::mutex mutex;
  static Group* group = nullptr;
  const std::scoped_lock lock(mutex);
  if (!group || group->process != os::process_id()) group = new Group;
  DeviceThread*& thread = group->threads[name];
  if (!thread) thread = new DeviceThread(*group);
  return *thread;
}

DeviceThread::DeviceThread(Group& group) : group_(group) { std::thread(&DeviceThread::serve, this).detach(); }

template <class Ready>
void DeviceThread::wait(std::unique_lock<std::mutex>& lock, Ready ready) {
  const auto deadline = std::chrono::steady_clock::now() + kPollingTime;
  while (!ready() && std::chrono::steady_clock::now() < deadline) {
    lock.unlock();
    std::this_thread::yield();
    lock.lock();
  }
  changed_.wait(lock, ready);
}

bool DeviceThread::stayed_with_parent() const { return os::process_id() != group_.process; }

void DeviceThread::run(const std::function<void()>& work, bool alone) {
  // A forked process has no such thread, but must still be able to free what it inherited.
  if (serving == this || stayed_with_parent()) return work();
  Job job{work, alone};
  {
    std::unique_lock lock(mutex_);
    jobs_.push_back(&job);
    changed_.notify_all();
    wait(lock, [&] { return job.done; });
  }
  job.log.write();
  if (job.error) std::rethrow_exception(job.error);
}

void DeviceThread::serve() {
  serving = this;
  for (std::unique_lock lock(mutex_);;) {
    wait(lock, [&] { return !jobs_.empty(); });
    Job& job = *jobs_.front();
    jobs_.pop_front();
    lock.unlock();
    perform(job);
    lock.lock();
    job.done = true;
    changed_.notify_all();
  }
}

void DeviceThread::perform(Job& job) {
  std::unique_lock alone(group_.working, std::defer_lock);
  std::shared_lock beside_others(group_.working, std::defer_lock);
  {
    const std::scoped_lock gate(group_.gate);
    job.alone ? alone.lock() : beside_others.lock();
  }
  try {
    job.log.hold(job.work);
  } catch (...) {
    job.error = std::current_exception();
  }
}

}  // namespace ortgen
