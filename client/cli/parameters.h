#ifndef UOPD_CLIENT_CLI_PARAMETERS_H_
#define UOPD_CLIENT_CLI_PARAMETERS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/npy.h"
#include "engine/ir/dtype.h"
#include "uopd/v1/daemon.pb.h"

// Matches what a user gives `uop run` with what the program takes.

namespace uopd::cli {

struct Parameter {
  DType dtype;
  std::vector<int64_t> shape;  // As the graph views it, if it has one way; otherwise flat.
  int64_t bytes = 0;
  bool is_input = false;
  bool is_output = false;
  std::string input_path;  // Each is empty if no file was given.
  std::string output_path;
};

// Each input and output is "N=PATH", or a path for the next parameter that needs one.
absl::StatusOr<std::vector<Parameter>> MatchParameters(const v1::Graph& graph,
                                                       const v1::Signature& signature,
                                                       const std::vector<std::string>& inputs,
                                                       const std::vector<std::string>& outputs);

// The bytes of the parameter's input file, if that has its element type and size.
absl::StatusOr<std::string> ReadInput(const Parameter& parameter, size_t position);

// Floats in [0, 1), integers from 0 to 7, and bools; the same on every run.
std::string MakeUpInput(const Parameter& parameter, size_t position);

// Each setting is "NAME=VALUE" or "POSITION=VALUE". Other variables keep their bound values.
absl::StatusOr<std::vector<int64_t>> MatchVariables(const v1::Signature& signature,
                                                    const std::vector<std::string>& settings);

}  // namespace uopd::cli

#endif  // UOPD_CLIENT_CLI_PARAMETERS_H_
