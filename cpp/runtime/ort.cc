#include "runtime/ort.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "os/os.h"
#include "runtime/errors.h"
#include "runtime/log.h"

namespace ortgen {
namespace {

// The library stays loaded and the environment is never released, so that the order of exit does not matter.
std::atomic<Ort::Env*> environment = nullptr;
const OrtApiBase* api_base = nullptr;

// A model's own names reach the log, and must not steer the terminal.
std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' && c != '\n' && c != '\t'; }, '?');
  return text;
}

// Failures reach the caller as exceptions, so only ort_lib or a config's log_severity_level lets anything through.
void ORT_API_CALL forward_log(void*, OrtLoggingLevel, const char*, const char* log_id, const char* where,
                              const char* message) noexcept {
  try {
    if (log_enabled(LogOption::kOrtLib)) return log(LogOption::kOrtLib, printable(concat(where, " ", message)));
    std::fprintf(stderr, "%s\n", printable(concat("[", log_id, " ", where, "] ", message)).c_str());
  } catch (const std::exception&) {
    // An exception must not cross into ONNX Runtime, and a lost log entry does no harm.
  }
}

const OrtApiBase* open_library(const std::string& path) {
  void* library = nullptr;
  try {
    library = os::open_library(path);
  } catch (const std::runtime_error& error) {
    throw ModelError("cannot load ONNX Runtime: ", error.what());
  }
  const auto entry = reinterpret_cast<decltype(&OrtGetApiBase)>(os::find_function(library, "OrtGetApiBase"));
  if (!entry) throw ModelError(path, " is not ONNX Runtime's library: it has no OrtGetApiBase");
  return entry();
}

}  // namespace

void load_ort(const std::string& library_path) {
  static std::mutex mutex;
  std::scoped_lock lock(mutex);
  if (environment) return;

  const char* telemetry = std::getenv("ORT_DISABLE_TELEMETRY");
  const bool user_chose = telemetry && *telemetry;
  if (!user_chose) os::set_variable("ORT_DISABLE_TELEMETRY", "1");
  api_base = open_library(library_path);
  const OrtApi* api = api_base->GetApi(ORT_API_VERSION);
  if (!api) {
    throw ModelError(library_path, " is ONNX Runtime ", api_base->GetVersionString(), ", but 1.", ORT_API_VERSION,
                     " or later is needed");
  }
  Ort::InitApi(api);
  auto* created = new Ort::Env(ORT_LOGGING_LEVEL_FATAL, "ortgen", forward_log, nullptr);
  if (!user_chose) created->DisableTelemetryEvents();
  environment = created;
}

Ort::Env& ort_env() {
  if (!environment) throw ModelError("ONNX Runtime has not been loaded");
  return *environment;
}

std::string ort_version() {
  ort_env();
  return api_base->GetVersionString();
}

}  // namespace ortgen
