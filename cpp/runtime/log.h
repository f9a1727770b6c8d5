// The process-wide debugging log behind set_log_options. Safe to use from any thread.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/tensor.h"

namespace ortgen {

enum class LogOption {
  kEnabled,
  kAnsiTags,
  kWarning,
  kGenerateNextToken,
  kAppendNextTokens,
  kHitEos,
  kHitMaxLength,
  kModelInputValues,
  kModelOutputShapes,
  kModelOutputValues,
  kModelLogits,
  kOrtLib,
  kValueStats,
};

// Whether the log and this option are both on. Cheap: ask before building a message.
bool log_enabled(LogOption option);
// Writes one entry, tagged with the option's name, if log_enabled(option).
void log(LogOption option, std::string_view message);
// The type, shape and leading values of a tensor on the host, with statistics if value_stats is on.
std::string describe_tensor(const void* data, ElementType type, std::span<const int64_t> shape);

// Carries entries from a thread that must not call the log's callback, which may wait for a lock, to one that may.
class HeldLog {
 public:
  // Keeps what this thread logs during `work`.
  void hold(const std::function<void()>& work);
  // An entry whose callback throws is lost.
  void write() const noexcept;

 private:
  std::vector<std::string> entries_;
};

// Throws ArgumentError for an unknown name.
LogOption log_option_named(std::string_view name);
void set_log_option(LogOption option, bool on);
// Each replaces the other. An empty path or callback restores stderr.
void set_log_file(const std::string& path);
void set_log_callback(std::function<void(const std::string&)> callback);

}  // namespace ortgen
