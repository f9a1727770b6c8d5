// A mixture of experts. Each choice of an expert by a row takes a slot, and one expert's slots are consecutive. So an
// expert's three matrices multiply ordinary blocks of rows, and those of the other experts are never read.
#include <cstring>
#include <optional>
#include <utility>

#include "ops/expect.h"
#include "ops/operations.h"
#include "ops/routing.h"

namespace ortgen {
namespace {

// Bounds the scratch memory when a long prompt comes in one run.
constexpr size_t kRowsPerRound = 1024;
constexpr size_t kExpertBytesPerTask = 16384;

struct Expert {
  kernels::Projection gate, up, down;
};

// One expert's slots.
struct SlotGroup {
  const Expert* expert;
  kernels::Range slots;
};

// The working memory for some rows. `choices` and `slots` are [rows, chosen]; the arrays after them have a row a slot.
struct ExpertRound {
  kernels::Range rows;
  ExpertChoice* choices;
  size_t* slots;
  std::byte* inputs;
  float* hidden;
  float* ups;                                 // Only for a clamped SwiGLU.
  kernels::QuantisedBlock* quantised_hidden;  // Only for quantised experts.
  float* results;
  std::vector<SlotGroup> groups;
};

// Calls body(group, panels) for every group and every panel of a matrix shaped like `matrix`, in one dispatch.
template <class Body>
void for_each_expert_tile(Frame& frame, const ExpertRound& round, const kernels::Matrix& matrix, Body body) {
  const size_t panels = matrix.panels();
  const size_t per_task =
      kernels::round_up(kernels::ceil_div(kExpertBytesPerTask, matrix.panel_bytes()), kernels::kPanelUnit);
  const size_t across = kernels::ceil_div(panels, per_task);
  frame.workers.for_each(round.groups.size() * across, [&](size_t task) {
    const size_t panel = task % across * per_task;
    body(round.groups[task / across], kernels::Range{panel, std::min(panels, panel + per_task)});
  });
}

struct Experts {
  Value input, logits;
  Routing routing;
  kernels::Activation activation;
  std::optional<kernels::SwigluArgs> clamped;  // In place of `activation`, which the product can apply itself.
  std::vector<Expert> experts;

  const kernels::Matrix& gate() const { return experts[0].gate.matrix; }
  const kernels::Matrix& down() const { return experts[0].down.matrix; }

  void operator()(Frame& frame, const Value& output) const {
    const size_t rows = frame.rows(output);
    for (size_t first = 0; first < rows; first += kRowsPerRound) {
      ExpertRound round = allocate(frame, {first, std::min(rows, first + kRowsPerRound)});
      route(frame, round);
      gather(frame, round);
      multiply(frame, round);
      combine(frame, round, output);
    }
  }

  ExpertRound allocate(Frame& frame, kernels::Range rows) const {
    const size_t slots = (rows.end - rows.begin) * routing.chosen;
    ExpertRound round{rows};
    const auto lay_out = [&](std::byte* memory) {
      size_t used = 0;
      const auto take = [&]<class T>(T*& array, size_t per_slot) {
        if (memory) array = reinterpret_cast<T*>(memory + used);
        used += kernels::round_up(slots * per_slot * sizeof(T), 64);
      };
      take(round.choices, 1);
      take(round.slots, 1);
      take(round.inputs, kernels::input_row_bytes(gate()));
      take(round.hidden, gate().outputs);
      take(round.ups, clamped ? gate().outputs : 0);
      take(round.quantised_hidden, down().quantised() ? down().blocks() : 0);
      take(round.results, down().outputs);
      return used;
    };
    lay_out(frame.scratch.temporary.room_for<std::byte>(lay_out(nullptr)));
    return round;
  }

  void route(Frame& frame, ExpertRound& round) const {
    constexpr size_t kCostOfLogit = 8;  // In floats of a plain pass over a row.
    const size_t rows = round.rows.end - round.rows.begin;
    frame.workers.for_each_row(rows, kCostOfLogit * logits.width, [&](size_t row) {
      routing.choose({frame.row(logits, round.rows.begin + row), logits.width}, round.choices + row * routing.chosen);
    });

    const std::span choices(round.choices, rows * routing.chosen);
    std::vector<size_t> next(experts.size());  // Each expert's count of slots, and then its next free one.
    for (const ExpertChoice& choice : choices) ++next[choice.expert];
    for (size_t expert = 0, first = 0; expert < experts.size(); ++expert) {
      const size_t count = std::exchange(next[expert], first);
      if (count > 0) round.groups.push_back({&experts[expert], {first, first + count}});
      first += count;
    }
    for (size_t i = 0; i < choices.size(); ++i) round.slots[i] = next[choices[i].expert]++;
  }

  void gather(Frame& frame, const ExpertRound& round) const {
    const size_t bytes = kernels::input_row_bytes(gate());
    frame.workers.for_each_row(round.rows.end - round.rows.begin, input.width * routing.chosen, [&](size_t row) {
      const std::span slots(round.slots + row * routing.chosen, routing.chosen);
      const float* source = frame.row(input, round.rows.begin + row);
      std::byte* first = round.inputs + slots[0] * bytes;
      if (gate().quantised())
        frame.kernels.quantise(source, input.width, reinterpret_cast<kernels::QuantisedBlock*>(first));
      else
        std::memcpy(first, source, bytes);
      for (const size_t slot : slots.subspan(1)) std::memcpy(round.inputs + slot * bytes, first, bytes);
    });
  }

  void multiply(Frame& frame, const ExpertRound& round) const {
    const auto product = [&](const kernels::Projection& projection, const void* rows, float* output) {
      return kernels::LinearArgs{.main = &projection, .input = rows, .output = output};
    };
    for_each_expert_tile(frame, round, gate(), [&](const SlotGroup& group, kernels::Range panels) {
      kernels::LinearArgs args = product(group.expert->gate, round.inputs, round.hidden);
      if (!clamped) args.multiplier = &group.expert->up, args.activation = activation;
      frame.kernels.linear(args, group.slots, panels);
      if (clamped) frame.kernels.linear(product(group.expert->up, round.inputs, round.ups), group.slots, panels);
    });

    const size_t width = gate().outputs;
    if (clamped || down().quantised()) {
      frame.workers.for_each_row(round.groups.back().slots.end, width, [&](size_t slot) {
        float* hidden = round.hidden + slot * width;
        if (clamped) frame.kernels.swiglu(*clamped, hidden, round.ups + slot * width, width, hidden);
        if (down().quantised()) frame.kernels.quantise(hidden, width, round.quantised_hidden + slot * down().blocks());
      });
    }

    const void* hidden = down().quantised() ? static_cast<const void*>(round.quantised_hidden) : round.hidden;
    for_each_expert_tile(frame, round, down(), [&](const SlotGroup& group, kernels::Range panels) {
      frame.kernels.linear(product(group.expert->down, hidden, round.results), group.slots, panels);
    });
  }

  // In the order of the experts, so that the sum does not depend on the other rows.
  void combine(Frame& frame, const ExpertRound& round, const Value& output) const {
    const size_t width = output.width;
    frame.workers.for_each_row(round.rows.end - round.rows.begin, width * routing.chosen, [&](size_t row) {
      float* sum = frame.row(output, round.rows.begin + row);
      std::fill_n(sum, width, 0.0f);
      for (size_t i = row * routing.chosen; i < (row + 1) * routing.chosen; ++i)
        frame.kernels.add_scaled(sum, round.results + round.slots[i] * width, round.choices[i].weight, width, sum);
    });
  }
};

Routing read_routing(const nlohmann::json& fields, size_t experts, WeightLoader& weights) {
  const Routing routing{fields.at("chosen"),  fields.at("normalise"),
                        fields.at("sigmoid"), weights.floats(fields.at("bias")),
                        fields.at("epsilon"), fields.at("factor")};
  if (routing.chosen == 0 || routing.chosen > experts)
    throw ModelError("a router chooses ", routing.chosen, " of ", experts, " experts");
  if (routing.bias.data()) expect_size("biases of a router", routing.bias.size(), experts);
  return routing;
}

void expect_expert_matrix(const kernels::Matrix& matrix, size_t inputs, size_t outputs, const kernels::Matrix& like) {
  expect_size("inputs to an expert's matrix", matrix.inputs, inputs);
  expect_size("outputs of an expert's matrix", matrix.outputs, outputs);
  expect_size("bits in an expert's weights", matrix.bits, like.bits);
}

}  // namespace

Operation build_experts(const OperationSpec& spec) {
  const nlohmann::json& fields = spec.fields;
  const size_t count = fields.at("experts").size();
  Experts mixture{spec.reads.at(0), spec.reads.at(1), read_routing(fields.at("routing"), count, spec.weights),
                  activation_named(fields.at("activation"))};
  expect_size("logits from a router", mixture.logits.width, count);
  if (const nlohmann::json& clamped = fields.at("clamped"); !clamped.is_null())
    mixture.clamped = {clamped.at("alpha"), clamped.at("beta"), clamped.at("limit")};

  for (const nlohmann::json& parts : fields.at("experts")) {
    const auto load = [&](const char* name) { return spec.weights.projection(parts.at(name)); };
    const Expert& expert = mixture.experts.emplace_back(Expert{load("gate"), load("up"), load("down")});
    const size_t inner = mixture.gate().outputs;
    expect_expert_matrix(expert.gate.matrix, mixture.input.width, inner, mixture.gate());
    expect_expert_matrix(expert.up.matrix, mixture.input.width, inner, mixture.gate());
    expect_expert_matrix(expert.down.matrix, inner, spec.width, mixture.down());
  }
  return mixture;
}

}  // namespace ortgen
