#include "model/config.h"

#include <limits>
#include <nlohmann/json.hpp>

#include "runtime/errors.h"

namespace ortgen {
namespace {

using Json = nlohmann::json;

constexpr int64_t kMaxInt32 = std::numeric_limits<int32_t>::max();
constexpr int64_t kMaxLayerSize = 1 << 16;
constexpr int64_t kMaxThreads = 1024;

// A value and where it is, for messages. A key that is absent reads as null.
class Field {
 public:
  Field(const Json& value, std::string path) : value_(value), path_(std::move(path)) {}

  const Json& value() const { return value_; }
  bool absent() const { return value_.is_null(); }

  Field operator[](const std::string& key) const {
    static const Json null;
    expect(absent() || value_.is_object(), "an object");
    return {value_.contains(key) ? value_[key] : null, path_.empty() ? key : path_ + "." + key};
  }

  std::vector<Field> elements() const {
    expect(absent() || value_.is_array(), "a list");
    std::vector<Field> fields;
    for (const Json& element : value_) fields.emplace_back(element, concat(path_, "[", fields.size(), "]"));
    return fields;
  }

  std::vector<std::string> keys() const {
    expect(absent() || value_.is_object(), "an object");
    std::vector<std::string> names;
    for (const auto& item : value_.items()) names.push_back(item.key());
    return names;
  }

  int64_t integer(int64_t low, int64_t high) const {
    const double number = value_.is_number() ? value_.get<double>() : low - 1.0;
    expect(number >= low && number <= high && number == static_cast<int64_t>(number),
           concat("an integer from ", low, " to ", high));
    return static_cast<int64_t>(number);
  }

  int64_t integer_or(int64_t fallback, int64_t low, int64_t high) const {
    return absent() ? fallback : integer(low, high);
  }

  void read(std::string& text) const {
    expect(absent() || value_.is_string(), "a string");
    if (!absent()) text = value_.get<std::string>();
  }

  // The members of an object, as text, but for those named.
  StringMap options(std::initializer_list<std::string_view> except = {}) const {
    StringMap map;
    for (const std::string& key : keys()) {
      const Field field = (*this)[key];
      if (field.absent() || std::ranges::count(except, key)) continue;
      field.expect(field.value_.is_primitive(), "a string, number or boolean");
      map[key] = field.value_.is_string() ? field.value_.get<std::string>() : field.value_.dump();
    }
    return map;
  }

 private:
  void expect(bool holds, const std::string& what) const {
    if (holds) return;
    const std::string shown = absent()                ? "missing"
                              : value_.is_primitive() ? value_.dump()
                                                      : concat("an ", value_.type_name());
    throw ModelError("the config's ", path_, " is ", shown, ", but must be ", what);
  }

  const Json& value_;
  std::string path_;
};

TensorNames read_names(const Field& inputs, const Field& outputs) {
  TensorNames names;
  inputs["input_ids"].read(names.input_ids);
  inputs["attention_mask"].read(names.attention_mask);
  inputs["position_ids"].read(names.position_ids);
  inputs["past_key_names"].read(names.past_key);
  inputs["past_value_names"].read(names.past_value);
  inputs["past_names"].read(names.past);
  outputs["logits"].read(names.logits);
  outputs["present_key_names"].read(names.present_key);
  outputs["present_value_names"].read(names.present_value);
  outputs["present_names"].read(names.present);
  return names;
}

SessionSettings read_session(const Field& options) {
  SessionSettings settings;
  settings.threads = static_cast<int>(options["intra_op_num_threads"].integer_or(1, 1, kMaxThreads));
  settings.options = options.options({"intra_op_num_threads", "provider_options"});
  for (const Field& entry : options["provider_options"].elements()) {
    for (const std::string& name : entry.keys()) {
      const Field provider = entry[name];
      settings.providers.push_back(
          {name, provider.options({"device_filtering_options"}), provider["device_filtering_options"].options()});
    }
  }
  return settings;
}

void read_token_ids(const Field& model, Config& config) {
  // Files in the wild hold -1 or an id past the vocabulary for a token that the model lacks.
  const auto id = [](const Field& field) { return static_cast<int32_t>(field.integer(-1, kMaxInt32)); };
  const Field eos = model["eos_token_id"], pad = model["pad_token_id"], bos = model["bos_token_id"];
  if (eos.value().is_array()) {
    for (const Field& element : eos.elements()) config.eos_token_ids.push_back(id(element));
  } else if (!eos.absent() || !pad.absent()) {
    config.eos_token_ids.push_back(id(eos.absent() ? pad : eos));
  }
  const auto unusable = [&](int32_t token) { return token < 0 || static_cast<size_t>(token) >= config.vocab_size; };
  std::erase_if(config.eos_token_ids, unusable);
  const int32_t fallback = config.eos_token_ids.empty() ? 0 : config.eos_token_ids.front();
  config.pad_token_id = pad.absent() || unusable(id(pad)) ? fallback : id(pad);
  config.bos_token_id = bos.absent() || unusable(id(bos)) ? fallback : id(bos);
}

}  // namespace

std::string layer_name(const std::string& pattern, size_t layer) {
  const size_t at = pattern.find("%d");
  return at == std::string::npos ? pattern : concat(pattern.substr(0, at), layer, pattern.substr(at + 2));
}

Config Config::parse(std::string_view json) {
  const Json document = Json::parse(json, nullptr, false);
  if (!document.is_object()) throw ModelError("the config must be a JSON object, with no NaN or infinity in it");
  const Field root(document, ""), model = root["model"], decoder = model["decoder"], search = root["search"];

  Config config;
  model["type"].read(config.type);
  config.vocab_size = model["vocab_size"].integer(1, kMaxInt32);
  config.context_length = model["context_length"].integer(1, kMaxInt32);
  read_token_ids(model, config);
  config.layers = decoder["num_hidden_layers"].integer_or(0, 0, kMaxLayerSize);
  config.kv_heads = decoder["num_key_value_heads"].integer_or(0, 0, kMaxLayerSize);
  config.head_size = decoder["head_size"].integer_or(0, 0, kMaxLayerSize);
  config.names = read_names(decoder["inputs"], decoder["outputs"]);
  config.session = read_session(decoder["session_options"]);
  config.run_options = decoder["run_options"].options();
  if (!search.options().empty()) config.search_json = search.value().dump();
  return config;
}

}  // namespace ortgen
