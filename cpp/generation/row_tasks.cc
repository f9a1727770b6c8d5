#include "generation/row_tasks.h"

#include <exception>
#include <vector>

#include "model/model.h"
#include "ops/shared_threads.h"

namespace ortgen {

void run_row_tasks(const Model& model, size_t count, const std::function<void(size_t)>& task) {
  // ONNX Runtime's threads would still be spinning on the cores that ours need.
  if (count < 2 || !model.main_graph().is_tuned_whole()) {
    for (size_t i = 0; i < count; ++i) task(i);
    return;
  }
  std::vector<std::exception_ptr> errors(count);
  const std::shared_ptr<SharedThreads> threads = shared_threads(model.spec().session.threads);
  ThreadLease(*threads).for_each(count, [&](size_t i) {
    try {
      task(i);
    } catch (...) {
      errors[i] = std::current_exception();
    }
  });
  for (const std::exception_ptr& error : errors)
    if (error) std::rethrow_exception(error);
}

}  // namespace ortgen
