#include "ops/region_builder.h"

#include <algorithm>

#include "ops/expect.h"
#include "ops/operations.h"

namespace ortgen {
namespace {

const OperationKind& kind_named(const std::string& name) {
  const auto* kind = std::ranges::find(kOperationKinds, name, &OperationKind::name);
  if (kind == std::end(kOperationKinds)) throw std::logic_error("there is no operation called " + name);
  return *kind;
}

// Whether the operation's output has only the rows that need logits.
bool is_selected(const OperationKind& kind, std::span<const Value> reads) {
  const bool selected = !reads.empty() && reads[0].selected;
  if (!std::ranges::all_of(reads, [&](const Value& read) { return read.selected == selected; }))
    throw ModelError(kind.name, " reads values with different rows");
  if (selected && kind.rows != OperationKind::kAny && kind.rows != OperationKind::kEither)
    throw ModelError(kind.name, " needs every token's row");
  return selected || kind.rows == OperationKind::kSelected;
}

// Gives `value` a buffer of its shape that is not in use from operation `now` on, or else a new one. So every layer
// works in the same few buffers, which stay in the CPU's caches. `busy_until` has the last reader of each.
void assign_buffer(Value& value, size_t now, size_t last_reader, Region& region, std::vector<size_t>& busy_until) {
  const auto fits = [&](size_t i) {
    return busy_until[i] < now && region.buffers[i].width == value.width &&
           region.buffers[i].selected == value.selected;
  };
  size_t index = 0;
  while (index < busy_until.size() && !fits(index)) ++index;
  value.buffer = region.inputs.size() + index;
  if (index == busy_until.size()) {
    region.buffers.push_back(value);
    busy_until.emplace_back();
  }
  busy_until[index] = std::max(now, last_reader);
}

}  // namespace

Region build_region(const nlohmann::json& description, WeightLoader& weights, CacheLayout& cache) {
  Region region;
  for (const size_t width : description.at("inputs")) {
    expect_width("an input's width", width);
    region.inputs.push_back({.width = width, .buffer = region.inputs.size()});
  }
  const nlohmann::json& operations = description.at("operations");
  std::vector<size_t> last_reader(region.inputs.size() + operations.size()), busy_until;
  for (size_t now = 0; now < operations.size(); ++now)
    for (const size_t read : operations[now].at("reads")) last_reader.at(read) = now;

  std::vector<Value> values = region.inputs;
  std::vector<std::pair<OperationSpec, Value>> joined;
  for (size_t now = 0; now < operations.size(); ++now) {
    const nlohmann::json& fields = operations[now];
    const OperationKind& kind = kind_named(fields.at("kind"));
    OperationSpec spec{fields, {}, fields.at("width"), weights, cache};
    expect_width("an operation's width", spec.width);
    for (const size_t read : fields.at("reads")) spec.reads.push_back(values.at(read));

    Value result{spec.width, is_selected(kind, spec.reads), region.inputs.size() + region.buffers.size()};
    if (now + 1 < operations.size()) assign_buffer(result, now, last_reader[values.size()], region, busy_until);
    if (fields.value("with_next", false)) {
      joined.emplace_back(std::move(spec), result);
    } else {
      spec.joined.swap(joined);
      region.operations.emplace_back(kind.build(spec), result);
    }
    region.needs_plan |= kind.rows != OperationKind::kAny;
    region.output = values.emplace_back(result);
  }
  return region;
}

}  // namespace ortgen
