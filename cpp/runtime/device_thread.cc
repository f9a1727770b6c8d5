#include "runtime/device_thread.h"

#include <chrono>
#include <exception>
#include <map>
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
  HeldLog log;
  std::exception_ptr error;
  bool done = false;
};

DeviceThread& DeviceThread::named(const std::string& name) {
  static std::mutex mutex;
  static auto& threads = *new std::map<std::string, DeviceThread*>;
  const std::scoped_lock lock(mutex);
  DeviceThread*& thread = threads[name];
  if (!thread || thread->stayed_with_parent()) thread = new DeviceThread;
  return *thread;
}

DeviceThread::DeviceThread() : process_(os::process_id()) { std::thread(&DeviceThread::serve, this).detach(); }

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

bool DeviceThread::stayed_with_parent() const { return os::process_id() != process_; }

void DeviceThread::run(const std::function<void()>& work) {
  // A forked process has no such thread, but must still be able to free what it inherited.
  if (serving == this || stayed_with_parent()) return work();
  Job job{work};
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
    try {
      job.log.hold(job.work);
    } catch (...) {
      job.error = std::current_exception();
    }
    lock.lock();
    job.done = true;
    changed_.notify_all();
  }
}

}  // namespace ortgen
