#include "ops/ort_operators.h"

#include <mutex>

#include "ops/expect.h"
#include "ops/shared_threads.h"
#include "runtime/ort.h"

namespace ortgen {
namespace {

// Among stock nodes we borrow ONNX Runtime's threads: two pools would spin on the same cores.
class BorrowedWorkers final : public Workers {
 public:
  BorrowedWorkers(Ort::KernelContext context, size_t threads) : context_(context), threads_(threads) {}
  size_t threads() const override { return threads_; }

 private:
  void dispatch(const Job& job) override { context_.ParallelFor(job.call, job.tasks, 0, job.state); }

  Ort::KernelContext context_;
  size_t threads_;
};

// What the nodes of one session share. They take turns.
struct SessionState {
  const TunedProgram& program;
  const size_t thread_count;
  const std::shared_ptr<SharedThreads> threads = shared_threads(program.planned() ? thread_count : 1);
  std::mutex mutex;
  Scratch scratch;
  const BatchPlan* plan = nullptr;
};

template <class T>
std::span<const T> elements(Ort::ConstValue tensor) {
  return {tensor.GetTensorData<T>(), tensor.GetTensorSizeInBytes() / sizeof(T)};
}

// The data of the node's inputs, which are the region's.
std::vector<const float*> region_inputs(const Region& region, Ort::KernelContext context, size_t rows) {
  expect_size("inputs to a region", context.GetInputCount(), region.inputs.size());
  std::vector<const float*> inputs;
  for (const Value& value : region.inputs) {
    const auto input = elements<float>(context.GetInput(inputs.size()));
    expect_size("values in a region's input", input.size(), rows * value.width);
    inputs.push_back(input.data());
  }
  return inputs;
}

void compute_paged(SessionState& state, const Region& region, Ort::KernelContext context) {
  if (!state.plan) throw ModelError("a PagedRegion node is in a graph that is run without a batch plan");
  const BatchPlan& plan = *state.plan;
  const std::vector<const float*> inputs = region_inputs(region, context, plan.rows());

  ThreadLease workers(*state.threads);
  Frame frame{state.program.kernels(), workers, state.scratch, plan.rows(), plan.logit_rows(), &plan};
  const int64_t shape[] = {1, static_cast<int64_t>(frame.rows(region.output)),
                           static_cast<int64_t>(region.output.width)};
  region.execute(frame, inputs, context.GetOutput(0, shape, 3).GetTensorMutableData<float>());
}

void compute_unpaged(SessionState& state, const Region& region, Ort::KernelContext context) {
  if (region.needs_plan || region.inputs.empty()) throw ModelError("a Region node names a paged region");
  const size_t width = region.inputs[0].width, rows = elements<float>(context.GetInput(0)).size() / width;
  std::vector<int64_t> shape = context.GetInput(0).GetTensorTypeAndShapeInfo().GetShape();
  expect_size("columns in a region's input", shape.empty() ? 0 : shape.back(), width);
  shape.back() = static_cast<int64_t>(region.output.width);
  const std::vector<const float*> inputs = region_inputs(region, context, rows);

  BorrowedWorkers workers(context, state.thread_count);
  Frame frame{state.program.kernels(), workers, state.scratch, rows};
  region.execute(frame, inputs, context.GetOutput(0, shape).GetTensorMutableData<float>());
}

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
  bool paged;

  OrtStatusPtr ComputeV2(OrtKernelContext* context) {
    return guarded([&] {
      std::scoped_lock lock(state.mutex);
      (paged ? compute_paged : compute_unpaged)(state, region, Ort::KernelContext(context));
    });
  }
};

// Its one input is variadic: the region's own.
struct Operator : Ort::CustomOpBase<Operator, Node, true> {
  Operator(SessionState& shared, bool is_paged) : state(shared), paged(is_paged) {}

  const char* GetName() const { return paged ? "PagedRegion" : "Region"; }
  size_t GetInputTypeCount() const { return 1; }
  ONNXTensorElementDataType GetInputType(size_t) const { return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT; }
  OrtCustomOpInputOutputCharacteristic GetInputCharacteristic(size_t) const { return INPUT_OUTPUT_VARIADIC; }
  int GetVariadicInputMinArity() const { return paged ? 0 : 1; }
  size_t GetOutputTypeCount() const { return 1; }
  ONNXTensorElementDataType GetOutputType(size_t) const { return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT; }

  OrtStatusPtr CreateKernelV2(const OrtApi&, const OrtKernelInfo* info, void** kernel) const {
    return guarded([&] {
      const auto index = Ort::ConstKernelInfo(info).GetAttribute<int64_t>("region");
      const auto& regions = state.program.regions();
      if (static_cast<size_t>(index) >= regions.size())
        throw ModelError("a node names region ", index, " of ", regions.size());
      *kernel = new Node{state, regions[index], paged};
    });
  }

  SessionState& state;
  bool paged;
};

struct Domain final : Operators {
  Domain(const TunedProgram& program, size_t threads) : state{program, threads} {
    domain.Add(&paged);
    domain.Add(&unpaged);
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
  }

  std::mutex run_mutex;
  SessionState state;
  Operator paged{state, true};
  Operator unpaged{state, false};
  Ort::CustomOpDomain domain{"ortgen"};
};

}  // namespace

std::unique_ptr<Operators> add_operators(const TunedProgram& program, size_t threads, Ort::SessionOptions& options) {
  auto operators = std::make_unique<Domain>(program, threads);
  options.Add(operators->domain);
  return operators;
}

}  // namespace ortgen
