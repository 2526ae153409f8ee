// What cuDNN's operations require and compute.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <numeric>

#include "absl/strings/str_join.h"
#include "tests/cuda/libraries/cudnn_descriptor.h"

namespace uopd::emulator::cudnn {
namespace {

using Sizes = std::vector<int64_t>;

std::string TypeName(int64_t type) {
  const std::map<int64_t, std::string> names = {{0, "f32"}, {1, "f64"}, {2, "f16"}, {9, "bf16"}};
  return names.contains(type) ? names.at(type) : "";
}

const Sizes& SizesOf(const Descriptor& tensor) { return tensor.numbers.at(kTensorDimensions); }
std::string TypeOf(const Descriptor& tensor) { return TypeName(tensor.Number(kTensorType)); }

int64_t Count(const Sizes& sizes, size_t from = 0) {
  return std::reduce(sizes.begin() + static_cast<ptrdiff_t>(from), sizes.end(), int64_t{1},
                     std::multiplies());
}

// The three tensors of either kind of convolution.
struct Convolution {
  explicit Convolution(const Descriptor& op)
      : is_forward(op.kind == kForward),
        x(op.Part(is_forward ? kForwardX : kFilterX)),
        w(op.Part(is_forward ? kForwardW : kFilterDw)),
        y(op.Part(is_forward ? kForwardY : kFilterDy)),
        window(op.Part(is_forward ? kForwardConvolution : kFilterConvolution)) {}

  int64_t Of(Name name, size_t axis) const { return window.numbers.at(name).at(axis - 2); }

  std::string Fault() const {
    const Sizes &image = SizesOf(x), &filter = SizesOf(w), &features = SizesOf(y);
    const size_t rank = 2 + window.Number(kConvolutionSpatialDims);
    if (image.size() != rank || filter.size() != rank || features.size() != rank)
      return "ranks differ";
    if (image[0] != features[0] || filter[0] != features[1] || image[1] % filter[1] != 0 ||
        filter[0] % (image[1] / filter[1]) != 0) {
      return "the batch or the channels do not fit";
    }
    for (size_t axis = 2; axis < rank; ++axis) {
      const int64_t room = image[axis] + Of(kConvolutionPrePaddings, axis) +
                           Of(kConvolutionPostPaddings, axis) -
                           (filter[axis] - 1) * Of(kConvolutionDilations, axis) - 1;
      if (room < 0 || features[axis] != room / Of(kConvolutionStrides, axis) + 1)
        return "the output has the wrong size";
    }
    const bool is_double = TypeOf(x) == "f64";
    if (TypeOf(x) != TypeOf(is_forward ? w : y) ||
        window.Number(kConvolutionComputeType) != (is_double ? 1 : 0)) {
      return "the types do not fit";
    }
    return "";
  }

  bool is_forward;
  const Descriptor &x, &w, &y, &window;
};

std::string AttentionFault(const Descriptor& op) {
  const Sizes &q = SizesOf(op.Part(kSdpaQ)), &k = SizesOf(op.Part(kSdpaK)),
              &v = SizesOf(op.Part(kSdpaV));
  if (q.size() != 4 || k.size() != 4 || v.size() != 4 || k[0] != q[0] || v[0] != q[0] ||
      q[1] % k[1] != 0 || q[1] % v[1] != 0 || k[2] != v[2] || k[3] != q[3] ||
      SizesOf(op.Part(kSdpaO)) != Sizes{q[0], q[1], q[2], v[3]} ||
      (op.Has(kSdpaStats) && SizesOf(op.Part(kSdpaStats)) != Sizes{q[0], q[1], q[2], 1})) {
    return "the sizes do not fit";
  }
  for (const Name name : {kSdpaQ, kSdpaK, kSdpaV, kSdpaO}) {
    const Descriptor& tensor = op.Part(name);
    if (TypeOf(tensor) != TypeOf(op.Part(kSdpaQ)) || Array::BytesOf(TypeOf(tensor)) != 2 ||
        tensor.numbers.at(kTensorStrides)[3] != 1 || SizesOf(tensor)[3] % 8 != 0) {
      return "features must be contiguous multiples of 8, of one 16-bit type";
    }
  }
  if (op.Has(kSdpaStats) && TypeOf(op.Part(kSdpaStats)) != "f32")
    return "the statistics must be float32";
  if (!op.Has(kSdpaSubgraph)) return "";
  const Descriptor& band = op.Part(kSdpaSubgraph).Part(kGraphOps);
  const bool fits = band.kind == kBandMask &&
                    SizesOf(band.Part(kBandX)) == Sizes{q[0], q[1], q[2], k[2]} &&
                    band.Part(kBandX).Number(kTensorId) == op.Number(kSdpaSubgraphInput) &&
                    band.Part(kBandY).Number(kTensorId) == op.Number(kSdpaSubgraphOutput);
  return fits ? "" : "the subgraph does not fit";
}

// Runs operations on row-major copies of their tensors.
class Runner {
 public:
  Runner(const Arguments& arguments, bool as_tf32) : arguments_(arguments), as_tf32_(as_tf32) {}

  Result Run(const Descriptor& graph) {
    for (const Descriptor* tensor : ArgumentsOf(graph)) {
      if (tensor->Number(kTensorIsByValue) != 0) continue;
      UOPD_RETURN_IF_FAILED(
          ArrayOf(*tensor).Check(OffsetOf(*tensor, Count(SizesOf(*tensor)) - 1) + 1));
    }
    for (const auto& op : graph.parts.at(kGraphOps)) {
      if (op->kind == kPointwiseOperation) {
        Add(*op);
      } else if (op->kind == kSdpaForward) {
        Attend(*op);
      } else {
        Convolve(Convolution(*op));
      }
    }
    return kSuccess;
  }

 private:
  using Values = std::vector<double>;

  Array ArrayOf(const Descriptor& tensor) const {
    return {TypeOf(tensor), arguments_.addresses.at(tensor.Number(kTensorId))};
  }

  static int64_t OffsetOf(const Descriptor& tensor, int64_t position) {
    const Sizes& sizes = SizesOf(tensor);
    const Sizes& strides = tensor.numbers.at(kTensorStrides);
    int64_t offset = 0;
    for (size_t axis = sizes.size(); axis-- > 0; position /= sizes[axis])
      offset += position % sizes[axis] * strides[axis];
    return offset;
  }

  Values Read(const Descriptor& tensor, bool is_factor = true) const {
    const int64_t id = tensor.Number(kTensorId);
    if (tensor.Number(kTensorIsVirtual) != 0) return virtual_.at(id);
    if (tensor.Number(kTensorIsByValue) != 0) return {arguments_.values.at(id)};
    const Array array = ArrayOf(tensor);
    Values values(Count(SizesOf(tensor)));
    for (int64_t i = 0; i < std::ssize(values); ++i)
      values[i] = array.Get(OffsetOf(tensor, i), is_factor && as_tf32_);
    return values;
  }

  void Write(const Descriptor& tensor, const Values& values) {
    if (tensor.Number(kTensorIsVirtual) != 0) {
      virtual_[tensor.Number(kTensorId)] = values;
      return;
    }
    const Array array = ArrayOf(tensor);
    for (int64_t i = 0; i < std::ssize(values); ++i) array.Set(OffsetOf(tensor, i), values[i]);
  }

  // Where a window's tap lies within one channel of the image; -1 in the padding.
  static int64_t PixelOf(const Convolution& op, int64_t window, int64_t tap) {
    const Sizes &image = SizesOf(op.x), &filter = SizesOf(op.w), &features = SizesOf(op.y);
    const bool is_flipped = op.window.Number(kConvolutionMode) == 0;
    int64_t pixel = 0;
    for (size_t axis = image.size(); axis-- > 2; window /= features[axis], tap /= filter[axis]) {
      const int64_t step = is_flipped ? filter[axis] - 1 - tap % filter[axis] : tap % filter[axis];
      const int64_t at = window % features[axis] * op.Of(kConvolutionStrides, axis) +
                         step * op.Of(kConvolutionDilations, axis) -
                         op.Of(kConvolutionPrePaddings, axis);
      if (at < 0 || at >= image[axis]) return -1;
      pixel += at * Count(image, axis + 1);
    }
    return pixel;
  }

  void Convolve(const Convolution& op) {
    const Sizes &image = SizesOf(op.x), &filter = SizesOf(op.w), &features = SizesOf(op.y);
    const Values x = Read(op.x);
    Values w = op.is_forward ? Read(op.w) : Values(Count(filter));
    Values y = op.is_forward ? Values(Count(features)) : Read(op.y);
    const int64_t pixels = Count(image, 2), taps = Count(filter, 2), windows = Count(features, 2);
    const int64_t filters_in_group = filter[0] / (image[1] / filter[1]);
    for (int64_t i = 0; i < windows * taps; ++i) {
      const int64_t pixel = PixelOf(op, i / taps, i % taps);
      for (int64_t n = 0; n < image[0]; ++n) {
        for (int64_t k = 0; k < filter[0]; ++k) {
          double& feature = y[(n * filter[0] + k) * windows + i / taps];
          const int64_t first_channel = n * image[1] + k / filters_in_group * filter[1];
          for (int64_t c = 0; c < filter[1]; ++c) {
            const double input = pixel < 0 ? 0 : x[(first_channel + c) * pixels + pixel];
            double& weight = w[(k * filter[1] + c) * taps + i % taps];
            op.is_forward ? feature += input* weight : weight += input * feature;
          }
        }
      }
    }
    Write(op.is_forward ? op.y : op.w, op.is_forward ? y : w);
  }

  void Add(const Descriptor& op) {
    Values values = Read(op.Part(kOperationX), false);
    const Values bias = Read(op.Part(kOperationB), false);
    const int64_t inner = Count(SizesOf(op.Part(kOperationX)), 2);
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] += bias[i / inner % bias.size()];
    Write(op.Part(kOperationY), values);
  }

  void Attend(const Descriptor& op) {
    const Sizes &qs = SizesOf(op.Part(kSdpaQ)), &ks = SizesOf(op.Part(kSdpaK)),
                &vs = SizesOf(op.Part(kSdpaV));
    const Values q = Read(op.Part(kSdpaQ)), k = Read(op.Part(kSdpaK)), v = Read(op.Part(kSdpaV));
    const double scale = op.Has(kSdpaScale) ? Read(op.Part(kSdpaScale))[0] : 1;
    const Descriptor* band =
        op.Has(kSdpaSubgraph) ? &op.Part(kSdpaSubgraph).Part(kGraphOps) : nullptr;
    const double fill = band != nullptr ? Read(band->Part(kBandB))[0] : 0;
    Values output(Count(SizesOf(op.Part(kSdpaO))));
    Values statistics;
    for (int64_t row = 0; row < qs[0] * qs[1] * qs[2]; ++row) {
      const int64_t head = row / qs[2];
      Values scores;
      for (int64_t key = 0; key < ks[2]; ++key) {
        const double* keys = &k[(head / (qs[1] / ks[1]) * ks[2] + key) * ks[3]];
        const double score = scale * std::inner_product(keys, keys + ks[3], &q[row * qs[3]], 0.0);
        scores.push_back(band == nullptr || row % qs[2] >= key ? score : fill);
      }
      const double maximum = std::ranges::max(scores);
      double total = 0;
      for (double& score : scores) total += score = std::exp(score - maximum);
      statistics.push_back(maximum + std::log(total));
      for (int64_t i = 0; i < vs[2] * vs[3]; ++i) {
        output[row * vs[3] + i % vs[3]] +=
            scores[i / vs[3]] / total * v[head / (qs[1] / vs[1]) * vs[2] * vs[3] + i];
      }
    }
    Write(op.Part(kSdpaO), output);
    if (op.Has(kSdpaStats)) Write(op.Part(kSdpaStats), statistics);
  }

  const Arguments& arguments_;
  const bool as_tf32_;
  std::map<int64_t, Values> virtual_;
};

}  // namespace

std::string FaultOf(const Descriptor& d) {
  const auto all_from = [&](Name name, int64_t least, size_t count) {
    const Sizes& list = d.numbers.at(name);
    return list.size() == count && std::ranges::min(list) >= least;
  };
  switch (d.kind) {
    case kTensor: {
      const size_t rank = SizesOf(d).size();
      const bool fits = !TypeOf(d).empty() && all_from(kTensorDimensions, 1, rank) &&
                        all_from(kTensorStrides, 1, rank) &&
                        d.Number(kTensorAlignment) % Array::BytesOf(TypeOf(d)) == 0;
      return fits ? "" : "a tensor has a bad type, size, stride or alignment";
    }
    case kConvolution: {
      const size_t axes = d.Number(kConvolutionSpatialDims);
      const bool fits = (axes == 2 || axes == 3) && all_from(kConvolutionDilations, 1, axes) &&
                        all_from(kConvolutionStrides, 1, axes) &&
                        all_from(kConvolutionPrePaddings, 0, axes) &&
                        all_from(kConvolutionPostPaddings, 0, axes);
      return fits ? "" : "a convolution has a bad rank, stride, dilation or padding";
    }
    case kForward:
    case kBackwardFilter:
      if (d.Number(d.kind == kForward ? kForwardAlpha : kFilterAlpha) != 1 ||
          d.Number(d.kind == kForward ? kForwardBeta : kFilterBeta) != 0) {
        return "the stand-in has only alpha 1 and beta 0";
      }
      return Convolution(d).Fault();
    case kPointwiseOperation: {
      Sizes bias(SizesOf(d.Part(kOperationX)).size(), 1);
      bias[1] = SizesOf(d.Part(kOperationX))[1];
      const bool fits = d.Part(kOperationPointwise).Number(kPointwiseMode) == 0 &&
                        SizesOf(d.Part(kOperationB)) == bias &&
                        SizesOf(d.Part(kOperationX)) == SizesOf(d.Part(kOperationY));
      return fits ? "" : "the stand-in only adds a bias to each channel";
    }
    case kBandMask:
      return d.Number(kBandComparison) == 303 ? "" : "the stand-in only keeps rows >= columns";
    case kSdpaForward:
      return AttentionFault(d);
    default:
      return "";
  }
}

std::vector<const Descriptor*> ArgumentsOf(const Descriptor& graph) {
  std::vector<const Descriptor*> tensors;
  for (std::vector<const Descriptor*> open = {&graph}; !open.empty();) {
    const Descriptor* next = open.back();
    open.pop_back();
    if (next->kind == kTensor && next->Number(kTensorIsVirtual) == 0) tensors.push_back(next);
    for (const auto& [name, parts] : next->parts) {
      for (const auto& part : parts) open.push_back(part.get());
    }
  }
  return tensors;
}

std::string Describe(const Descriptor& graph) {
  const Descriptor& op = graph.Part(kGraphOps);
  if (op.kind == kSdpaForward) {
    return absl::StrCat(
        "attention ", TypeOf(op.Part(kSdpaQ)), " ", absl::StrJoin(SizesOf(op.Part(kSdpaQ)), "x"),
        " by ", absl::StrJoin(SizesOf(op.Part(kSdpaK)), "x"),
        op.Has(kSdpaSubgraph) ? " causal" : "", op.Has(kSdpaStats) ? " statistics" : "");
  }
  const Convolution convolution(op);
  return absl::StrCat(convolution.is_forward ? "convolution " : "filter_gradient ",
                      TypeOf(convolution.x), " ", absl::StrJoin(SizesOf(convolution.x), "x"),
                      " by ", absl::StrJoin(SizesOf(convolution.w), "x"),
                      graph.parts.at(kGraphOps).size() > 1 ? " bias" : "");
}

Result Run(const Descriptor& graph, const Arguments& arguments, bool as_tf32) {
  return Runner(arguments, as_tf32).Run(graph);
}

}  // namespace uopd::emulator::cudnn
