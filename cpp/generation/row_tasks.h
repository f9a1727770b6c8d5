// Shares the work that follows a pass, such as sampling, between the threads that ran it.
#pragma once

#include <cstddef>
#include <functional>

namespace ortgen {

class Model;

// Calls task(i) for each i below `count`, side by side if the model runs on our threads. The tasks must share nothing
// that they change. Rethrows the exception of the first that failed.
void run_row_tasks(const Model& model, size_t count, const std::function<void(size_t)>& task);

}  // namespace ortgen
