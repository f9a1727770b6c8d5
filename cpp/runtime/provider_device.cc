// Every operation is ONNX Runtime's own copy, or a small graph that the provider runs, so there is no code for any one
// kind of GPU.
#include "runtime/provider_device.h"

#include <map>
#include <tuple>

#include "runtime/device_thread.h"
#include "runtime/errors.h"
#include "runtime/providers.h"
#include "runtime/session.h"
#include "runtime/small_graph.h"

namespace ortgen {
namespace {

constexpr size_t kGranule = 16;  // WebGPU rounds its copies up to this many bytes.

enum class DeviceOperation { kCopy, kFill, kCopyRows };

SmallGraph graph_for(DeviceOperation operation, ElementType from, ElementType to) {
  if (operation == DeviceOperation::kCopy) {
    return {{{"from", from, {-1}}}, {{"Identity", {"from"}, "result"}}, {"result", to, {-1}}};
  }
  if (operation == DeviceOperation::kFill) {
    return {{{"from", from, {1}}, {"shape", ElementType::kInt64, {1}}},
            {{"Expand", {"from", "shape"}, "result"}},
            {"result", to, {-1}}};
  }
  SmallGraph graph = {{{"from", from, {-1, -1}},
                       {"from_rows", ElementType::kInt64, {-1}},
                       {"to", to, {-1, -1}},
                       {"to_rows", ElementType::kInt32, {-1, 1}},
                       {"shape", ElementType::kInt64, {2}}},
                      {{"Expand", {"to_rows", "shape"}, "indices"}, {"Gather", {"from", "from_rows"}, "rows"}},
                      {"result", to, {-1, -1}}};
  if (from != to) graph.nodes.push_back({"Cast", {"rows"}, "converted", to});
  // Not ScatterND, whose time on CUDA grows with a row's width: a row of logits took longer than a whole 1B model.
  graph.nodes.push_back({"ScatterElements", {"to", "indices", graph.nodes.back().output}, "result"});
  return graph;
}

Ort::Value view(const Device& device, const void* data, ElementType type, std::initializer_list<size_t> shape) {
  return tensor_view(device, {const_cast<void*>(data), type}, Shape(shape.begin(), shape.end()));
}

DeviceThread& thread_of(const Provider& provider) {
  return DeviceThread::named(provider.name + ":" + device_id(provider));
}

class ProviderDevice final : public Device {
 public:
  explicit ProviderDevice(Provider provider) : provider_(std::move(provider)) {}

  ~ProviderDevice() override {
    execute([&] {
      allocator_ = Ort::Allocator(nullptr);
      helpers_.clear();
    });
  }

  void open() {
    execute([&] {
      Ort::Session& session = helper(DeviceOperation::kFill, ElementType::kFloat32, ElementType::kFloat32);
      memory_info_ = session.GetMemoryInfoForOutputs().front();
      allocator_ = Ort::Allocator(session, memory_info_);
      const Buffer probe = allocate(sizeof(float));
      zero({probe.data(), ElementType::kFloat32}, 1);
      float back = 1;
      copies_directly_ = copy_directly(view(*this, probe.data(), ElementType::kFloat32, {1}),
                                       view(*host_device(), &back, ElementType::kFloat32, {1}))
                             .IsOK();
    });
  }

  bool is_host() const override { return false; }
  const OrtMemoryInfo* memory_info() const override { return memory_info_; }
  void execute(const std::function<void()>& work) override { thread_.run(work); }
  void execute_alone(const std::function<void()>& work) override { thread_.run(work, true); }

  Buffer allocate(size_t bytes) override { return allocate_with(raw_allocator()->Alloc, bytes); }

  Buffer allocate_lasting(size_t bytes) override {
    return allocate_with(raw_allocator()->Reserve ? raw_allocator()->Reserve : raw_allocator()->Alloc, bytes);
  }

  void zero(DevicePointer to, size_t count) override {
    const int64_t zeros[2] = {}, size = static_cast<int64_t>(count);
    const Ort::Value value = view(*host_device(), zeros, to.type, {1});
    const Ort::Value shape = view(*host_device(), &size, ElementType::kInt64, {1});
    run(DeviceOperation::kFill, {{"from", &value}, {"shape", &shape}}, view(*this, to.data, to.type, {count}));
    count_copies({.to_device = element_size(to.type)});
  }

  void upload(const void* from, DevicePointer to, size_t count) override {
    copy(view(*host_device(), from, to.type, {count}), view(*this, to.data, to.type, {count}));
    count_copies({.to_device = count * element_size(to.type)});
  }

  void download(DevicePointer from, void* to, size_t count) override {
    copy(view(*this, from.data, from.type, {count}), view(*host_device(), to, from.type, {count}));
    count_copies({.to_host = count * element_size(from.type)});
  }

  void copy_rows(const RowTransfer& transfer, std::span<const RowRange> ranges) override {
    std::vector<int64_t> sources;
    std::vector<int32_t> targets;  // WebGPU expands no 64-bit tensor.
    for (const RowRange& range : ranges) {
      for (size_t i = 0; i < range.count; ++i) {
        sources.push_back(static_cast<int64_t>(range.from + i));
        targets.push_back(static_cast<int32_t>(range.to + i));
      }
    }
    const size_t count = sources.size();
    if (count == 0) return;
    const Ort::Value from_rows = view(*host_device(), sources.data(), ElementType::kInt64, {count});
    const Ort::Value to_rows = view(*host_device(), targets.data(), ElementType::kInt32, {count, 1});
    const int64_t sizes[] = {static_cast<int64_t>(count), static_cast<int64_t>(transfer.width)};
    const Ort::Value shape = view(*host_device(), sizes, ElementType::kInt64, {2});
    const Ort::Value from = view(*this, transfer.from.data, transfer.from.type, {transfer.from_rows, transfer.width});
    const Ort::Value to = view(*this, transfer.to.data, transfer.to.type, {transfer.to_rows, transfer.width});
    // The result is bound to the same buffer as `to`, so the scatter writes in place.
    run(DeviceOperation::kCopyRows,
        {{"from", &from}, {"from_rows", &from_rows}, {"to", &to}, {"to_rows", &to_rows}, {"shape", &shape}}, to);
    count_copies({.to_device = count * (sizeof(int64_t) + sizeof(int32_t)),
                  .within = count * transfer.width * element_size(transfer.to.type)});
  }

 private:
  using Input = std::pair<const char*, const Ort::Value*>;

  static ElementType type_of(const Ort::Value& value) {
    return static_cast<ElementType>(value.GetTensorTypeAndShapeInfo().GetElementType());
  }

  void refuse_after_fork() const {
    if (!thread_.stayed_with_parent()) return;
    throw ArgumentError(
        "this model was loaded before a fork, and its device stayed with the parent: load it in the child process, or "
        "use the spawn start method");
  }

  OrtAllocator* raw_allocator() { return allocator_; }

  Buffer allocate_with(decltype(OrtAllocator::Alloc) function, size_t bytes) {
    refuse_after_fork();
    void* data = nullptr;
    try {
      execute([&] { data = function(allocator_, (bytes / kGranule + 1) * kGranule); });
    } catch (const std::exception&) {
      // Called this way, a provider throws a type of its own when it has no memory.
    }
    if (!data) throw std::bad_alloc();
    const auto release = [this](void* p) { execute([&] { allocator_.Free(p); }); };
    return {shared_from_this(), std::shared_ptr<void>(data, release), bytes};
  }

  // Only a provider that was registered as a library offers this.
  static Ort::Status copy_directly(const Ort::Value& from, const Ort::Value& to) {
    const OrtValue* source = from;
    OrtValue* target = to;
    return Ort::Status(Ort::GetApi().CopyTensors(ort_env(), &source, &target, nullptr, 1));
  }

  void copy(const Ort::Value& from, const Ort::Value& to) {
    refuse_after_fork();
    if (!copies_directly_ || to.GetTensorSizeInBytes() == 0) return run(DeviceOperation::kCopy, {{"from", &from}}, to);
    execute([&] { Ort::ThrowOnError(copy_directly(from, to)); });
  }

  Ort::Session& helper(DeviceOperation operation, ElementType from, ElementType to) {
    const std::tuple key(operation, from, to);
    if (!helpers_.contains(key)) {
      SmallGraph graph = graph_for(operation, from, to);
      graph.provider_only = operation != DeviceOperation::kCopy;  // One end of a plain copy is the host anyway.
      helpers_.emplace(key, open_small_graph(graph, provider_));
    }
    return helpers_.at(key);
  }

  void run(DeviceOperation operation, std::initializer_list<Input> inputs, const Ort::Value& result) {
    refuse_after_fork();
    if (result.GetTensorSizeInBytes() == 0) return;
    execute([&] {
      Ort::Session& session = helper(operation, type_of(*inputs.begin()->second), type_of(result));
      Ort::IoBinding binding(session);
      for (const auto& [name, value] : inputs) binding.BindInput(name, *value);
      binding.BindOutput("result", result);
      binding.SynchronizeInputs();
      session.Run(Ort::RunOptions(), binding);
      binding.SynchronizeOutputs();
    });
    count_copies({.runs = 1});
  }

  const std::shared_ptr<void> libraries_ = hold_provider_libraries();
  const Provider provider_;
  DeviceThread& thread_ = thread_of(provider_);
  bool copies_directly_ = false;
  std::map<std::tuple<DeviceOperation, ElementType, ElementType>, Ort::Session> helpers_;
  const OrtMemoryInfo* memory_info_ = nullptr;  // Owned by a helper.
  Ort::Allocator allocator_{nullptr};
};

}  // namespace

std::shared_ptr<Device> open_device(const Provider& provider) {
  if (provider.name == "CUDA" || provider.name == "Dml" || provider.name == "WebGpu") {
    auto device = std::make_shared<ProviderDevice>(with_graph_capture(provider, false));
    device->open();
    return device;
  }
  SmallGraph graph = graph_for(DeviceOperation::kCopy, ElementType::kFloat32, ElementType::kFloat32);
  graph.provider_only = false;
  open_small_graph(graph, provider);
  return host_device();
}

}  // namespace ortgen
