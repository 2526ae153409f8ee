// cuDNN's entry points: its descriptors, heuristics and plans.

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <set>

#include "tests/cuda/libraries/cudnn_descriptor.h"

namespace uopd::emulator::cudnn {
namespace {

enum Status : uint16_t {
  kOk = 0,
  kNotInitialized = 1001,
  kBadParam = 2000,
  kUnsupported = 3000,
  kFailed = 5000
};
enum Type : uint8_t {
  kHandle = 0,
  kDataType = 1,
  kBoolean = 2,
  kInt64 = 3,
  kFloat = 4,
  kDouble = 5,
  kVoidPointer = 6,
  kModeOfConvolution = 7,
  kModeOfHeuristic = 8,
  kNumericalNote = 11,
  kModeOfPointwise = 14,
  kBackendDescriptor = 15,
};

template <typename... Parts>
Status Bad(const Parts&... parts) {
  ReportViolation(absl::StrCat("cuDNN: ", parts...));
  return kBadParam;
}

struct Rule {
  Kind kind;
  Type type;  // kFloat stands for kDouble too.
  std::vector<Name> names;
  bool is_required = true;
};

const std::vector<Rule>& Rules() {
  static const auto& rules = *new std::vector<Rule>{
      {kPointwise, kModeOfPointwise, {kPointwiseMode}},
      {kPointwise, kDataType, {kPointwiseMathPrecision}},
      {kConvolution, kDataType, {kConvolutionComputeType}},
      {kConvolution, kModeOfConvolution, {kConvolutionMode}},
      {kConvolution,
       kInt64,
       {kConvolutionDilations, kConvolutionStrides, kConvolutionPostPaddings,
        kConvolutionPrePaddings, kConvolutionSpatialDims}},
      {kHeuristic, kModeOfHeuristic, {kHeuristicMode}},
      {kHeuristic, kBackendDescriptor, {kHeuristicGraph}},
      {kPlan, kHandle, {kPlanHandle}},
      {kPlan, kBackendDescriptor, {kPlanConfiguration}},
      {kForward, kFloat, {kForwardAlpha, kForwardBeta}},
      {kForward, kBackendDescriptor, {kForwardConvolution, kForwardW, kForwardX, kForwardY}},
      {kBackwardFilter, kFloat, {kFilterAlpha, kFilterBeta}},
      {kBackwardFilter, kBackendDescriptor, {kFilterConvolution, kFilterDw, kFilterX, kFilterDy}},
      {kPointwiseOperation,
       kBackendDescriptor,
       {kOperationPointwise, kOperationX, kOperationB, kOperationY}},
      {kGraph, kHandle, {kGraphHandle}, false},
      {kGraph, kBackendDescriptor, {kGraphOps}},
      {kVariantPack, kInt64, {kPackIds}},
      {kVariantPack, kVoidPointer, {kPackPointers, kPackWorkspace}},
      {kTensor, kDataType, {kTensorType}},
      {kTensor, kInt64, {kTensorAlignment, kTensorDimensions, kTensorStrides, kTensorId}},
      {kTensor, kBoolean, {kTensorIsVirtual, kTensorIsByValue}, false},
      {kSdpaForward, kBackendDescriptor, {kSdpaQ, kSdpaK, kSdpaV, kSdpaO}},
      {kSdpaForward, kBackendDescriptor, {kSdpaStats, kSdpaScale, kSdpaSubgraph}, false},
      {kSdpaForward, kInt64, {kSdpaSubgraphInput, kSdpaSubgraphOutput}, false},
      {kBandMask, kBackendDescriptor, {kBandX, kBandB, kBandY}},
      {kBandMask, kModeOfPointwise, {kBandComparison}},
  };
  return rules;
}

// The heuristic's list. Only the last two are fit for use, and the first of those only with TF32 or
// 16-bit inputs.
struct Engine {
  std::vector<int> notes;
  int64_t workspace_bytes = 0;
  bool finalizes = true;
};
enum Note : uint8_t {
  kTensorCore,
  kDownConvert,
  kReducedPrecision,
  kFft,
  kNondeterministic,
  kWinograd,
  kStrictNan = 9
};
bool IsUnfit(int note) { return note != kTensorCore && note != kStrictNan; }

const std::vector<Engine>& Engines() {
  static const auto& engines = *new std::vector<Engine>{{{kTensorCore, kNondeterministic}},
                                                        {{kDownConvert}},
                                                        {{kStrictNan, kReducedPrecision}},
                                                        {{kFft}},
                                                        {{kWinograd}},
                                                        {{}, 0, false},
                                                        {{}, int64_t{1} << 30},
                                                        {{kTensorCore, kStrictNan}, 70000},
                                                        {{}, 0}};
  return engines;
}

// A configuration and its engine keep their place in that list under this name.
constexpr Name kEngineNumber = static_cast<Name>(1301);

struct Handle {
  int device = CurrentDevice();
  void* stream = nullptr;
};

constexpr char kRealLibrary[] = "cudnn/lib/libcudnn.so.9";

bool NeedsDevice(Kind kind) { return kind >= kEngine && kind <= kPlan; }

// Calls NVIDIA's function of this name too, if its library is in use.
template <typename... Arguments>
Status AlsoReal(const Descriptor& descriptor, const char* name, Arguments... arguments) {
  const auto real = reinterpret_cast<int (*)(Arguments...)>(RealSymbol(kRealLibrary, name));
  const int status = real != nullptr && !NeedsDevice(descriptor.kind) ? real(arguments...) : 0;
  if (status == 0) return kOk;
  char reason[512] = {};
  reinterpret_cast<void (*)(char*, size_t)>(RealSymbol(kRealLibrary, "cudnnGetLastErrorString"))(
      reason, sizeof reason);
  return Bad("NVIDIA's own ", name, " gives status ", status, " for kind ", descriptor.kind, ": ",
             reason);
}

// An H100, in the form in which cuDNN saves a device for planning without it.
constexpr char kH100[] =
    R"({"deviceName": "NVIDIA H100 80GB HBM3", "deviceVer": 900, "driverVer": 13020,
  "cudaDeviceId": 0, "pciDeviceId": 9008, "isTccDriver": 0, "supportCoopLaunch": 1, "warpSize": 32,
  "multiProcessorCount": 132, "smCountOrigin": 0, "maxGridSize": [2147483647, 65535, 65535],
  "maxBlockSize": [1024, 1024, 64], "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048,
  "maxCtasPerSM": 32, "regsPerBlock": 65536, "maxRegistersPerSM": 65536,
  "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448,
  "reservedSharedMemoryPerBlock": 1024, "oversizedSharedMemoryPerBlock": 0, "l2CacheSize": 52428800,
  "totalGlobalMem": 85029158912, "smClockRateKHz": 1980000, "memClockRateKHz": 2619000,
  "memoryBusWidth": 5120})";

// Calls NVIDIA's library, and keeps the first error.
class RealHeuristic {
 public:
  RealHeuristic() = default;
  RealHeuristic(const RealHeuristic&) = delete;
  ~RealHeuristic() {
    for (void* descriptor : owned_) Call("cudnnBackendDestroyDescriptor", descriptor);
  }

  // Whether it lists, for an H100, an engine that is exact and repeats its bits.
  bool HasFitEngine(void* graph, int mode) {
    constexpr int kDeviceProperties = 38, kDeviceJson = 2702, kHeuristicDevice = 204, kChar = 24;
    void* device = New(kDeviceProperties);
    Set(device, kDeviceJson, kChar, kH100, sizeof kH100);
    Call("cudnnBackendFinalize", device);
    void* heuristic = New(kHeuristic);
    Set(heuristic, kHeuristicGraph, kBackendDescriptor, static_cast<const void*>(&graph));
    Set(heuristic, kHeuristicMode, kModeOfHeuristic, &mode);
    Set(heuristic, kHeuristicDevice, kBackendDescriptor, static_cast<const void*>(&device));
    Call("cudnnBackendFinalize", heuristic);
    std::vector<void*> configurations(
        Get(heuristic, kHeuristicResults, kBackendDescriptor, 0, nullptr));
    for (void*& configuration : configurations) configuration = New(kEngineConfiguration);
    configurations.resize(Get(heuristic, kHeuristicResults, kBackendDescriptor,
                              std::ssize(configurations),
                              static_cast<void*>(configurations.data())));
    return std::ranges::any_of(configurations, [&](void* configuration) {
      void* engine = New(kEngine);
      Get(configuration, kConfigurationEngine, kBackendDescriptor, 1, static_cast<void*>(&engine));
      std::vector<int> notes(16);
      notes.resize(
          Get(engine, kEngineNumericalNote, kNumericalNote, std::ssize(notes), notes.data()));
      return status_ == 0 && std::ranges::none_of(notes, IsUnfit);
    });
  }

 private:
  template <typename... Arguments>
  void Call(const char* name, Arguments... arguments) {
    if (status_ == 0)
      status_ =
          reinterpret_cast<int (*)(Arguments...)>(RealSymbol(kRealLibrary, name))(arguments...);
  }
  void* New(int kind) {
    Call("cudnnBackendCreateDescriptor", kind, &owned_.emplace_back());
    return owned_.back();
  }
  void Set(void* descriptor, int name, int type, const void* values, int64_t count = 1) {
    Call("cudnnBackendSetAttribute", descriptor, name, type, count, values);
  }
  int64_t Get(void* descriptor, int name, int type, int64_t most, void* values) {
    int64_t count = 0;
    Call("cudnnBackendGetAttribute", descriptor, name, type, most, &count, values);
    return count;
  }

  int status_ = 0;
  std::vector<void*> owned_;
};

int64_t NumberAt(const void* values, int type, int64_t i) {
  switch (type) {
    case kBoolean:
      return static_cast<const uint8_t*>(values)[i];
    case kFloat:
      return static_cast<int64_t>(static_cast<const float*>(values)[i]);
    case kDouble:
      return static_cast<int64_t>(static_cast<const double*>(values)[i]);
    case kInt64:
    case kHandle:
    case kVoidPointer:
      return static_cast<const int64_t*>(values)[i];
    default:
      return static_cast<const int32_t*>(values)[i];
  }
}

Status Gather(const Descriptor& graph, const Descriptor& pack, Arguments& arguments) {
  const std::vector<int64_t>& ids = pack.numbers.at(kPackIds);
  const std::vector<int64_t>& pointers = pack.numbers.at(kPackPointers);
  const std::vector<const Descriptor*> tensors = ArgumentsOf(graph);
  if (ids.size() != tensors.size() || pointers.size() != ids.size() ||
      std::set(ids.begin(), ids.end()).size() != ids.size()) {
    return Bad("the variant pack does not list each tensor once");
  }
  for (const Descriptor* tensor : tensors) {
    const auto id = std::ranges::find(ids, tensor->Number(kTensorId));
    if (id == ids.end()) return Bad("the variant pack lacks a tensor");
    const uint64_t pointer = pointers[id - ids.begin()];
    if (pointer % tensor->Number(kTensorAlignment) != 0)
      return Bad("a tensor is less aligned than was promised");
    arguments.addresses[*id] = pointer;
    if (tensor->Number(kTensorIsByValue) != 0)
      arguments.values[*id] = *reinterpret_cast<const float*>(pointer);
  }
  return kOk;
}

}  // namespace

#pragma clang diagnostic ignored "-Wmissing-prototypes"
extern "C" {

const char* cudnnGetErrorString(int status) {
  return status == kUnsupported ? "CUDNN_STATUS_NOT_SUPPORTED"
         : status == kFailed    ? "CUDNN_STATUS_EXECUTION_FAILED"
                                : "CUDNN_STATUS_BAD_PARAM";
}

size_t cudnnGetVersion() {
  const char* version = std::getenv("CUDA_EMULATOR_CUDNN_VERSION");
  return version != nullptr ? std::atoi(version) : 92100;
}

int cudnnCreate(void** result) {
  auto* handle = new Handle();
  *result = handle;
  return handle->device >= 0 ? kOk : kNotInitialized;
}

int cudnnDestroy(const Handle* handle) {
  const bool is_current = handle->device == CurrentDevice();
  delete handle;
  return is_current ? kOk : Bad("a handle was destroyed outside its context");
}

int cudnnSetStream(Handle* handle, void* stream) {
  handle->stream = stream;
  return kOk;
}

int cudnnBackendCreateDescriptor(int kind, Descriptor** result) {
  *result = new Descriptor{static_cast<Kind>(kind)};
  return AlsoReal(**result, __func__, kind, &(*result)->real);
}

int cudnnBackendDestroyDescriptor(const Descriptor* descriptor) {
  const Status status = AlsoReal(*descriptor, __func__, descriptor->real);
  delete descriptor;
  return status;
}

int cudnnBackendSetAttribute(Descriptor* descriptor, int number, int type, int64_t count,
                             const void* values) {
  const auto name = static_cast<Name>(number);
  const bool is_known = std::ranges::any_of(Rules(), [&](const Rule& rule) {
    return rule.kind == descriptor->kind && rule.type == (type == kDouble ? kFloat : type) &&
           std::ranges::count(rule.names, name) > 0;
  });
  if (!is_known || descriptor->is_finalized || count < 1) {
    return Bad("attribute ", number, " of type ", type,
               " cannot be set on this descriptor of kind ", descriptor->kind);
  }
  std::vector<void*> twins;
  for (int64_t i = 0; i < count; ++i) {
    if (type != kBackendDescriptor) {
      descriptor->numbers[name].push_back(NumberAt(values, type, i));
      continue;
    }
    const Descriptor& part = *static_cast<Descriptor* const*>(values)[i];
    if (!part.is_finalized)
      return Bad("attribute ", number, " is a descriptor that is not finalized");
    descriptor->parts[name].push_back(std::make_shared<Descriptor>(part));
    twins.push_back(part.real);
  }
  if (type == kHandle) return kOk;
  return AlsoReal(*descriptor, __func__, descriptor->real, number, type, count,
                  twins.empty() ? values : static_cast<const void*>(twins.data()));
}

int cudnnBackendFinalize(Descriptor* descriptor) {
  for (const Rule& rule : Rules()) {
    for (const Name name : rule.names) {
      if (rule.kind == descriptor->kind && rule.is_required && !descriptor->Has(name))
        return Bad("attribute ", name, " is missing");
    }
  }
  if (const std::string fault = FaultOf(*descriptor); !fault.empty()) return Bad(fault);
  if (descriptor->kind == kPlan &&
      !Engines()[descriptor->Part(kPlanConfiguration).Number(kEngineNumber)].finalizes) {
    return kUnsupported;
  }
  if (void* graph =
          descriptor->kind == kHeuristic ? descriptor->Part(kHeuristicGraph).real : nullptr;
      graph != nullptr && !RealHeuristic().HasFitEngine(graph, 3) &&
      !RealHeuristic().HasFitEngine(graph, 2)) {
    return Bad("NVIDIA's own has no fit engine on an H100 for ",
               Describe(descriptor->Part(kHeuristicGraph)));
  }
  descriptor->is_finalized = true;
  return AlsoReal(*descriptor, __func__, descriptor->real);
}

int cudnnBackendGetAttribute(const Descriptor* descriptor, int name, int type, int64_t most,
                             int64_t* count, void* values) {
  if (!descriptor->is_finalized) return Bad("attribute ", name, " was read before finalizing");
  const auto is = [&](Kind kind, Name wanted, Type of) {
    return descriptor->kind == kind && name == wanted && type == of;
  };
  const auto fill = [&](int64_t i, Kind kind, int64_t engine) {
    Descriptor& result = *static_cast<Descriptor**>(values)[i];
    if (result.kind != kind) return Bad("attribute ", name, " needs a descriptor of kind ", kind);
    result = {kind, true, {{kEngineNumber, {engine}}}, descriptor->parts};
    return kOk;
  };
  if (is(kHeuristic, kHeuristicResults, kBackendDescriptor)) {
    *count = HasFault("declines") ? 0 : std::ssize(Engines());
    for (int64_t i = 0; i < std::min(most, *count); ++i) {
      if (fill(i, kEngineConfiguration, i) != kOk) return kBadParam;
    }
    return kOk;
  }
  if (is(kEngine, kEngineNumericalNote, kNumericalNote)) {
    const std::vector<int>& notes = Engines()[descriptor->Number(kEngineNumber)].notes;
    *count = std::ssize(notes);
    std::copy_n(notes.begin(), std::min(most, *count), static_cast<int*>(values));
    return kOk;
  }
  *count = 1;
  if (most == 1 && is(kEngineConfiguration, kConfigurationEngine, kBackendDescriptor)) {
    return fill(0, kEngine, descriptor->Number(kEngineNumber));
  }
  if (most == 1 && is(kEngine, kEngineNumber, kInt64)) {
    *static_cast<int64_t*>(values) = descriptor->Number(kEngineNumber);
    return kOk;
  }
  if (most == 1 && is(kPlan, kPlanWorkspaceSize, kInt64)) {
    *static_cast<int64_t*>(values) =
        Engines()[descriptor->Part(kPlanConfiguration).Number(kEngineNumber)].workspace_bytes;
    return kOk;
  }
  return Bad("attribute ", name, " of type ", type, " cannot be read from kind ", descriptor->kind);
}

int cudnnBackendExecute(const Handle* handle, const Descriptor* plan, const Descriptor* pack) {
  if (plan->kind != kPlan || pack->kind != kVariantPack || !plan->is_finalized ||
      !pack->is_finalized) {
    return Bad("executing needs a finalized plan and variant pack");
  }
  const Descriptor& configuration = plan->Part(kPlanConfiguration);
  const Engine& engine = Engines()[configuration.Number(kEngineNumber)];
  if (std::ranges::any_of(engine.notes, IsUnfit)) {
    return Bad("this engine does not repeat its bits, or is inexact");
  }
  const std::shared_ptr<const Descriptor> graph = configuration.parts.at(kHeuristicGraph)[0];
  Arguments arguments;
  if (Gather(*graph, *pack, arguments) != kOk) return kBadParam;
  const bool as_tf32 = std::ranges::count(engine.notes, kTensorCore) > 0 || HasFault("tf32");
  return QueueCall(handle->device, handle->stream, pack->Number(kPackWorkspace),
                   engine.workspace_bytes, Describe(*graph) + (as_tf32 ? " tensor_cores" : ""),
                   [=] { return Run(*graph, arguments, as_tf32); })
             ? kOk
             : kFailed;
}

}  // extern "C"
}  // namespace uopd::emulator::cudnn
