#ifndef UOPD_CLIENT_CPP_TEST_DAEMON_H_
#define UOPD_CLIENT_CPP_TEST_DAEMON_H_

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <string>
#include <utility>

#include "absl/time/clock.h"
#include "client/cpp/client.h"
#include "gtest/gtest.h"

namespace uopd::client {

// A real daemon with one worker, on a loopback port that it keeps across restarts.
class TestDaemon {
 public:
  TestDaemon() : folder_(testing::TempDir() + "/daemonXXXXXX") {
    EXPECT_NE(mkdtemp(folder_.data()), nullptr);
    Start();
  }
  TestDaemon(const TestDaemon&) = delete;
  TestDaemon& operator=(const TestDaemon&) = delete;
  ~TestDaemon() { Kill(); }

  void Start() {
    const std::string address_file = folder_ + "/address";
    unlink(address_file.c_str());
    std::string words[] = {"server/uopd", "--listen=" + address_,
                           "--cache_dir=" + folder_ + "/cache", "--address_file=" + address_file,
                           "--verify"};
    char* argv[] = {words[0].data(), words[1].data(), words[2].data(),
                    words[3].data(), words[4].data(), nullptr};
    ASSERT_EQ(posix_spawn(&pid_, argv[0], nullptr, nullptr, argv, environ), 0);
    while (!(std::ifstream(address_file) >> address_)) {
      ASSERT_EQ(waitpid(pid_, nullptr, WNOHANG), 0) << "exited: " << std::exchange(pid_, 0);
      absl::SleepFor(absl::Milliseconds(10));
    }
  }

  void Kill() {
    if (pid_ == 0) return;
    kill(pid_, SIGKILL);
    waitpid(std::exchange(pid_, 0), nullptr, 0);
  }

  const std::string& address() const { return address_; }
  Client Connect() const { return Client::Create({.addresses = {address_}}).value(); }
  int64_t Stat(const std::string& name) const {
    return Connect().Stats().value().values().at(name);
  }

  std::shared_ptr<Session> OpenSession(Placement placement) const {
    while (Stat("workers") == 0) absl::SleepFor(absl::Milliseconds(10));
    return Connect().OpenSession({.placement = placement}).value();
  }

 private:
  std::string folder_;
  std::string address_ = "127.0.0.1:0";
  pid_t pid_ = 0;
};

}  // namespace uopd::client

#endif  // UOPD_CLIENT_CPP_TEST_DAEMON_H_
