#ifndef UOPD_CLIENT_CLI_TRACE_FILE_H_
#define UOPD_CLIENT_CLI_TRACE_FILE_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "client/cpp/session.h"
#include "uopd/v1/daemon.pb.h"

namespace uopd::cli {

// Timelines in the Trace Event format, which Perfetto opens. Each follows the one added before it.
class TraceFile {
 public:
  void AddCompile(const v1::CompileResponse& response);
  void AddRun(const std::vector<client::LaunchProfile>& launches);
  absl::Status Write(const std::string& path) const;

 private:
  void AddSpan(int process, size_t lane, const std::string& name, double start, double seconds);

  std::string events_;
  double end_ = 0;
};

}  // namespace uopd::cli

#endif  // UOPD_CLIENT_CLI_TRACE_FILE_H_
