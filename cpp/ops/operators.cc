#include "ops/operators.h"

#include <mutex>

#include "ops/expect.h"
#include "ops/thread_pool.h"
#include "runtime/ort.h"

namespace ortgen {
namespace {

// Among stock nodes we borrow ONNX Runtime's threads: two pools would spin on the same cores.
class BorrowedWorkers final : public Workers {
 public:
  BorrowedWorkers(Ort::KernelContext context, size_t threads) : context_(context), threads_(threads) {}
  size_t threads() const override { return threads_; }

 private:
  void dispatch(const Job& job) override { context_.ParallelFor(job.run, job.tasks, 0, job.state); }

  Ort::KernelContext context_;
  size_t threads_;
};

// What the nodes of one session share. They take turns.
struct Workshop {
  const TunedProgram& program;
  const size_t threads;
  ThreadPool pool{program.paged() ? threads : 1};
  std::mutex mutex;
  Scratch scratch;
};

template <class T>
std::span<const T> elements(Ort::ConstValue tensor) {
  return {tensor.GetTensorData<T>(), tensor.GetTensorSizeInBytes() / sizeof(T)};
}

void run_layer(Workshop& shop, const Routine& routine, Ort::KernelContext context) {
  expect_size("inputs to a Layer node", context.GetInputCount(), 2 + routine.inputs().size());
  const size_t block_bytes = shop.program.block_bytes();
  if (block_bytes == 0) throw ModelError("a Layer node is in a graph without paged attention");
  const auto pool = elements<std::byte>(context.GetInput(1));
  BatchPlan& plan = shop.scratch.plan;
  plan.read(elements<int32_t>(context.GetInput(0)), pool.size() / block_bytes);

  std::vector<const float*> inputs;
  for (const Value& value : routine.inputs()) {
    const auto input = elements<float>(context.GetInput(2 + inputs.size()));
    expect_size("values in a Layer node's input", input.size(), plan.rows() * value.width);
    inputs.push_back(input.data());
  }
  // The pool is the decoder's own memory, bound as an input so that ONNX Runtime never copies it.
  Frame frame{shop.program.kernels(),
              shop.pool,
              shop.scratch,
              plan.rows(),
              plan.logit_rows(),
              const_cast<std::byte*>(pool.data()),
              block_bytes};
  const Value& output = routine.output();
  const int64_t shape[] = {1, static_cast<int64_t>(frame.rows(output)), static_cast<int64_t>(output.width)};
  routine.run(frame, inputs, context.GetOutput(0, shape, 3).GetTensorMutableData<float>());
}

void run_rows(Workshop& shop, const Routine& routine, Ort::KernelContext context) {
  if (routine.paged() || routine.inputs().size() != 1) throw ModelError("a Rows node names a Layer's routine");
  const size_t width = routine.inputs()[0].width;
  std::vector<int64_t> shape = context.GetInput(0).GetTensorTypeAndShapeInfo().GetShape();
  expect_size("columns in a Rows node's input", shape.empty() ? 0 : shape.back(), width);
  shape.back() = static_cast<int64_t>(routine.output().width);

  const auto input = elements<float>(context.GetInput(0));
  const float* inputs[] = {input.data()};
  BorrowedWorkers workers(context, shop.threads);
  Frame frame{shop.program.kernels(), workers, shop.scratch, input.size() / width};
  routine.run(frame, inputs, context.GetOutput(0, shape).GetTensorMutableData<float>());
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
  Workshop& shop;
  const Routine& routine;
  bool layer;

  OrtStatusPtr ComputeV2(OrtKernelContext* context) {
    return guarded([&] {
      std::scoped_lock lock(shop.mutex);
      (layer ? run_layer : run_rows)(shop, routine, Ort::KernelContext(context));
    });
  }
};

struct Operator : Ort::CustomOpBase<Operator, Node, true> {
  Operator(Workshop& workshop, bool is_layer) : shop(workshop), layer(is_layer) {}

  const char* GetName() const { return layer ? "Layer" : "Rows"; }
  size_t GetInputTypeCount() const { return layer ? 3 : 1; }
  ONNXTensorElementDataType GetInputType(size_t index) const {
    if (!layer || index >= 2) return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
    return index == 0 ? ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32 : ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8;
  }
  OrtCustomOpInputOutputCharacteristic GetInputCharacteristic(size_t index) const {
    return index == 2 ? INPUT_OUTPUT_VARIADIC : INPUT_OUTPUT_REQUIRED;
  }
  int GetVariadicInputMinArity() const { return 0; }
  size_t GetOutputTypeCount() const { return 1; }
  ONNXTensorElementDataType GetOutputType(size_t) const { return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT; }

  OrtStatusPtr CreateKernelV2(const OrtApi&, const OrtKernelInfo* info, void** kernel) const {
    return guarded([&] {
      const auto index = Ort::ConstKernelInfo(info).GetAttribute<int64_t>("routine");
      const auto& routines = shop.program.routines();
      if (static_cast<size_t>(index) >= routines.size())
        throw ModelError("a node names routine ", index, " of ", routines.size());
      *kernel = new Node{shop, routines[index], layer};
    });
  }

  Workshop& shop;
  bool layer;
};

struct Domain final : Operators {
  Domain(const TunedProgram& program, size_t threads) : shop{program, threads} {
    domain.Add(&layer);
    domain.Add(&rows);
  }

  Workshop shop;
  Operator layer{shop, true};
  Operator rows{shop, false};
  Ort::CustomOpDomain domain{"ortgen"};
};

}  // namespace

std::unique_ptr<Operators> add_operators(const TunedProgram& program, size_t threads, Ort::SessionOptions& options) {
  auto operators = std::make_unique<Domain>(program, threads);
  options.Add(operators->domain);
  return operators;
}

}  // namespace ortgen
