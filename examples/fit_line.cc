// Fits y = 3x - 2 by gradient descent with the C++ Tensor layer. Every step is the same graph, so
// the daemon compiles it once.
//
//   dist/bin/uopd &
//   bazel-4 run //examples:fit_line

#include <cstdio>
#include <memory>
#include <vector>

#include "client/cpp/client.h"
#include "client/cpp/tensor.h"

namespace {

using uopd::client::Session;
using uopd::client::Tensor;

absl::Status Fit() {
  UOPD_ASSIGN_OR_RETURN(const std::shared_ptr<Session> session,
                        uopd::client::OpenSessionFromEnvironment());
  constexpr int kPoints = 100;
  const Tensor x = (Tensor::Arange(session, kPoints) / 50 - 1).Realize();
  const Tensor y = (3 * x - 2).Realize();

  // A row (x, 1) for each point.
  const Tensor is_slope = Tensor::Arange(session, 2) < 1;
  const Tensor rows = is_slope.Where(x.Reshape({-1, 1}), Tensor::Full(session, {}, 1)).Realize();

  Tensor line = Tensor::FromVector<float>(session, {0, 0}, {2});
  for (int step = 0; step < 50; ++step) {
    const Tensor gradient = rows.Transpose().MatMul(rows.MatMul(line) - y) / kPoints;
    line = (line - gradient).Realize();
  }
  UOPD_ASSIGN_OR_RETURN(const std::vector<float> fitted, line.ToVector<float>());
  std::printf("slope %.3f, intercept %.3f\n", fitted[0], fitted[1]);
  return absl::OkStatus();
}

}  // namespace

int main() {
  const absl::Status status = Fit();
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
