#include "runtime/log.h"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <memory>
#include <mutex>
#include <vector>

#include "os/os.h"
#include "runtime/errors.h"

namespace ortgen {
namespace {

using Sink = std::function<void(const std::string&)>;

// In LogOption's order.
constexpr std::string_view kNames[] = {"enabled",
                                       "ansi_tags",
                                       "warning",
                                       "generate_next_token",
                                       "append_next_tokens",
                                       "hit_eos",
                                       "hit_max_length",
                                       "model_input_values",
                                       "model_output_shapes",
                                       "model_output_values",
                                       "model_logits",
                                       "ort_lib",
                                       "value_stats"};
constexpr size_t kValuesShown = 64;

constexpr uint32_t bit(LogOption option) { return 1u << static_cast<int>(option); }

std::atomic<uint32_t> switches = bit(LogOption::kAnsiTags) | bit(LogOption::kWarning) | bit(LogOption::kValueStats);

// A sink is called and destroyed outside the lock: a callback may take other locks, or log in its turn.
struct Destination {
  std::mutex mutex;
  std::shared_ptr<const Sink> sink;  // Null for stderr.
};

Destination& destination() {
  static Destination& instance = *new Destination;  // Never destroyed: a callback may need an interpreter that is gone.
  return instance;
}

void set_sink(Sink sink) {
  auto replacement = sink ? std::make_shared<const Sink>(std::move(sink)) : nullptr;
  std::scoped_lock lock(destination().mutex);
  destination().sink.swap(replacement);
}

std::shared_ptr<const Sink> current_sink() {
  std::scoped_lock lock(destination().mutex);
  return destination().sink;
}

void write_to(std::FILE* file, const std::string& entry) {
  std::fwrite(entry.data(), 1, entry.size(), file);
  std::fflush(file);
}

void write_entry(const std::string& entry) {
  if (const auto sink = current_sink()) {
    (*sink)(entry);
  } else {
    write_to(stderr, entry);
  }
}

thread_local std::vector<std::string>* held_entries = nullptr;

std::string statistics(std::span<const float> values) {
  double sum = 0, squares = 0;
  for (double value : values) {
    sum += value;
    squares += value * value;
  }
  const double mean = sum / values.size();
  const auto [low, high] = std::ranges::minmax(values);
  return concat(" min=", low, " max=", high, " mean=", mean,
                " std=", std::sqrt(std::max(0.0, squares / values.size() - mean * mean)));
}

}  // namespace

bool log_enabled(LogOption option) {
  const uint32_t needed = bit(LogOption::kEnabled) | bit(option);
  return (switches.load(std::memory_order_relaxed) & needed) == needed;
}

void log(LogOption option, std::string_view message) {
  if (!log_enabled(option)) return;
  const std::string_view name = kNames[static_cast<int>(option)];
  const char* colour = option == LogOption::kWarning ? "\033[1;43m " : "\033[1;44m ";
  const std::string entry = log_enabled(LogOption::kAnsiTags) ? concat(colour, name, " \033[0m ", message, "\n")
                                                              : concat("[", name, "] ", message, "\n");
  held_entries ? held_entries->push_back(entry) : write_entry(entry);
}

void HeldLog::hold(const std::function<void()>& work) {
  struct Stop {
    ~Stop() { held_entries = nullptr; }
  } stop;
  held_entries = &entries_;
  work();
}

void HeldLog::write() const noexcept {
  for (const std::string& entry : entries_) {
    try {
      write_entry(entry);
    } catch (const std::exception&) {
      // The caller may be a destructor.
    }
  }
}

std::string describe_tensor(const void* data, ElementType type, std::span<const int64_t> shape) {
  std::vector<float> values(element_count(shape));
  convert_to_float(data, type, values.size(), values.data());
  std::ostringstream text;
  text << element_name(type) << shape_text(shape) << " {";
  for (size_t i = 0; i < std::min(values.size(), kValuesShown); ++i) text << (i ? " " : "") << values[i];
  text << (values.size() > kValuesShown ? " ...}" : "}");
  if (log_enabled(LogOption::kValueStats) && !values.empty()) text << statistics(values);
  return text.str();
}

LogOption log_option_named(std::string_view name) {
  const auto found = std::ranges::find(kNames, name);
  if (found != std::end(kNames)) return static_cast<LogOption>(found - kNames);
  std::string known = "filename";
  for (std::string_view option : kNames) known += concat(", ", option);
  throw ArgumentError("unknown log option '", name, "'; the options are ", known);
}

void set_log_option(LogOption option, bool on) {
  if (on) {
    switches |= bit(option);
  } else {
    switches &= ~bit(option);
  }
}

void set_log_file(const std::string& path) {
  if (path.empty()) return set_sink(nullptr);
  std::FILE* opened = os::create_file(path);
  if (!opened) throw ArgumentError("cannot write the log to ", path, ": ", std::strerror(errno));
  std::shared_ptr<std::FILE> file(opened, [](std::FILE* f) { std::fclose(f); });
  set_sink([file](const std::string& entry) { write_to(file.get(), entry); });
}

void set_log_callback(std::function<void(const std::string&)> callback) { set_sink(std::move(callback)); }

}  // namespace ortgen
