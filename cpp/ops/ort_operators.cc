#include "ops/ort_operators.h"

#include <mutex>

#include "ops/shared_threads.h"
#include "ops/unpaged_nodes.h"
#include "runtime/errors.h"

namespace ortgen {
namespace {

// What the nodes of one session share. Paged ones take turns.
struct SessionState {
  const TunedProgram& program;
  const size_t thread_count;
  const std::shared_ptr<SharedThreads> threads = shared_threads(program.paged() ? thread_count : 1);
  std::mutex mutex;
  Scratch scratch;
  const BatchPlan* plan = nullptr;
  UnpagedNodes unpaged{program.kernels(), thread_count};
};

void compute_paged(SessionState& state, const Region& region, Ort::KernelContext context) {
  std::scoped_lock lock(state.mutex);
  if (!state.plan) throw ModelError("a PagedRegion node is in a graph that is run without a batch plan");
  const BatchPlan& plan = *state.plan;
  const std::vector<const float*> inputs = region_inputs(region, context, plan.rows());

  ThreadLease workers(*state.threads);
  Frame frame{state.program.kernels(), workers, state.scratch, plan.rows(), plan.logit_rows(), &plan};
  frame.default_adapter = state.program.default_adapter();
  const int64_t shape[] = {1, static_cast<int64_t>(frame.rows(region.output)),
                           static_cast<int64_t>(region.output.width)};
  region.execute(frame, inputs, context.GetOutput(0, shape, 3).GetTensorMutableData<float>());
}

void compute_unpaged(SessionState& state, const Region& region, Ort::KernelContext context) {
  state.unpaged.compute_rows(region, context);
}

void compute_encoder(SessionState& state, const Region& region, Ort::KernelContext context) {
  if (state.program.paged()) throw ModelError("an EncoderRegion node is in a graph that has a cache");
  state.unpaged.compute_segments(region, context);
}

struct NodeKind {
  const char* name;
  void (*compute)(SessionState&, const Region&, Ort::KernelContext);
  int least_inputs;         // Of the region's own.
  bool takes_mask = false;  // Before those.
};

// No exception may cross ONNX Runtime's C interface.
template <class Body>
OrtStatusPtr guarded(Body body) {
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  }
}

struct Node {
  SessionState& state;
  const Region& region;
  const NodeKind& kind;

  OrtStatusPtr ComputeV2(OrtKernelContext* context) {
    return guarded([&] { kind.compute(state, region, Ort::KernelContext(context)); });
  }
};

// Its last input is variadic: the region's own.
struct Operator : Ort::CustomOpBase<Operator, Node, true> {
  Operator(SessionState& shared, NodeKind node_kind) : state(shared), kind(node_kind) {}

  const char* GetName() const { return kind.name; }
  size_t GetInputTypeCount() const { return kind.takes_mask ? 2 : 1; }
  ONNXTensorElementDataType GetInputType(size_t index) const {
    return index + 1 < GetInputTypeCount() ? ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64 : ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
  }
  OrtCustomOpInputOutputCharacteristic GetInputCharacteristic(size_t index) const {
    return index + 1 < GetInputTypeCount() ? INPUT_OUTPUT_REQUIRED : INPUT_OUTPUT_VARIADIC;
  }
  int GetVariadicInputMinArity() const { return kind.least_inputs; }
  size_t GetOutputTypeCount() const { return 1; }
  ONNXTensorElementDataType GetOutputType(size_t) const { return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT; }

  OrtStatusPtr CreateKernelV2(const OrtApi&, const OrtKernelInfo* info, void** kernel) const {
    return guarded([&] {
      const auto index = Ort::ConstKernelInfo(info).GetAttribute<int64_t>("region");
      const auto& regions = state.program.regions();
      if (static_cast<size_t>(index) >= regions.size())
        throw ModelError("a node names region ", index, " of ", regions.size());
      *kernel = new Node{state, regions[index], kind};
    });
  }

  SessionState& state;
  const NodeKind kind;
};

struct Domain final : Operators {
  Domain(const TunedProgram& program, size_t threads) : state{program, threads} {
    for (Operator& kind : kinds) domain.Add(&kind);
  }

  void run(const BatchPlan& plan, const std::function<void()>& run_session) override {
    std::scoped_lock lock(run_mutex);
    state.plan = &plan;
    const std::shared_ptr<void> on_exit(nullptr, [&](void*) { state.plan = nullptr; });
    run_session();
  }

  void release_scratch() override {
    std::scoped_lock lock(state.mutex);
    state.scratch.release();
    state.unpaged.release_scratch();
  }

  std::mutex run_mutex;
  SessionState state;
  Operator kinds[3] = {{state, {"PagedRegion", compute_paged, 0}},
                       {state, {"Region", compute_unpaged, 1}},
                       {state, {"EncoderRegion", compute_encoder, 1, true}}};
  Ort::CustomOpDomain domain{"ortgen"};
};

}  // namespace

std::unique_ptr<Operators> add_operators(const TunedProgram& program, size_t threads, Ort::SessionOptions& options) {
  auto operators = std::make_unique<Domain>(program, threads);
  options.Add(operators->domain);
  return operators;
}

}  // namespace ortgen
