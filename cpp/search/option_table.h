// Reads and writes the fields of an options struct by name, checking types and ranges.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "runtime/errors.h"

namespace ortgen {

using OptionValue = std::variant<bool, int64_t, double>;
using NamedOptions = std::vector<std::pair<std::string_view, OptionValue>>;

// Each throws ArgumentError, naming the option, for a value of another kind or outside [low, high].
bool to_flag(std::string_view name, OptionValue value);
int64_t to_integer(std::string_view name, OptionValue value, double low, double high);
float to_real(std::string_view name, OptionValue value, double low, double high);

template <class Options>
struct OptionField {
  std::string_view name;
  std::variant<bool Options::*, size_t Options::*, int64_t Options::*, float Options::*> member;
  double low = 0;
  double high = std::numeric_limits<double>::infinity();
};

template <class Options>
void set_option(std::span<const OptionField<Options>> table, Options& options, std::string_view name,
                OptionValue value) {
  std::string known;
  for (const auto& field : table) {
    if (field.name != name) continue;
    return std::visit(
        [&]<class T>(T Options::* member) {
          if constexpr (std::is_same_v<T, bool>) {
            options.*member = to_flag(name, value);
          } else if constexpr (std::is_same_v<T, float>) {
            options.*member = to_real(name, value, field.low, field.high);
          } else {
            options.*member = static_cast<T>(to_integer(name, value, field.low, field.high));
          }
        },
        field.member);
  }
  for (const auto& field : table) known.append(known.empty() ? "" : ", ").append(field.name);
  throw ArgumentError("unknown option '", name, "'; the options are ", known);
}

template <class Options>
NamedOptions list_options(std::span<const OptionField<Options>> table, const Options& options) {
  NamedOptions values;
  for (const auto& field : table) {
    std::visit(
        [&]<class T>(T Options::* member) {
          using Wide = std::conditional_t<std::is_same_v<T, size_t>, int64_t, T>;
          values.emplace_back(field.name, static_cast<Wide>(options.*member));
        },
        field.member);
  }
  return values;
}

}  // namespace ortgen
