#include "search/option_table.h"

#include <algorithm>

namespace ortgen {
namespace {

std::string describe(OptionValue value) {
  if (const bool* flag = std::get_if<bool>(&value)) return *flag ? "True" : "False";
  return std::visit([](auto number) { return concat(number); }, value);
}

double as_double(OptionValue value) {
  return std::visit([](auto number) { return static_cast<double>(number); }, value);
}

double checked_number(std::string_view name, OptionValue value, double low, double high) {
  const double number = as_double(value);
  if (std::holds_alternative<bool>(value) || !std::isfinite(static_cast<float>(number))) {
    throw ArgumentError(name, " must be a finite number; got ", describe(value));
  }
  if (number < low) throw ArgumentError(name, " must be at least ", low, "; got ", describe(value));
  if (number > high) throw ArgumentError(name, " must be at most ", high, "; got ", describe(value));
  return number;
}

}  // namespace

bool to_flag(std::string_view name, OptionValue value) {
  const double number = as_double(value);
  if (number != 0 && number != 1) throw ArgumentError(name, " must be True or False; got ", describe(value));
  return number == 1;
}

int64_t to_integer(std::string_view name, OptionValue value, double low, double high) {
  const double number = checked_number(name, value, low, high);
  if (const int64_t* integer = std::get_if<int64_t>(&value)) return *integer;
  if (number != std::floor(number) || std::abs(number) >= 0x1p63) {
    throw ArgumentError(name, " must be a whole number below 2**63; got ", describe(value));
  }
  return static_cast<int64_t>(number);
}

float to_real(std::string_view name, OptionValue value, double low, double high) {
  const double number = checked_number(name, value, low, high);
  // A tiny number must not round to 0, which for top_p means the opposite.
  return static_cast<float>(number > 0 ? std::max<double>(number, std::numeric_limits<float>::min()) : number);
}

}  // namespace ortgen
