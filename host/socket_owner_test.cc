#include "host/socket_owner.h"

#include <netinet/tcp.h>
#include <sys/stat.h>
#include <unistd.h>

#include <utility>

#include "gtest/gtest.h"

namespace uopd {
namespace {

TcpSocket Describe(int socket, int state) {
  struct stat info = {};
  EXPECT_EQ(fstat(socket, &info), 0);
  return {state, geteuid(), info.st_ino};
}

// The address that the listener binds, and the one that the client dials.
class SocketOwnerTest : public testing::TestWithParam<std::pair<Endpoint::Ip, Endpoint::Ip>> {
 protected:
  void SetUp() override {
    const Endpoint bound = {GetParam().first};
    listener_ = socket(bound.family(), SOCK_STREAM, 0);
    if (bound.Bind(listener_) != 0) GTEST_SKIP() << "this machine lacks " << bound.ToString();
    ASSERT_EQ(listen(listener_, 1), 0);
    address_ = {GetParam().second, Endpoint::OfSocket(listener_).value_or(Endpoint()).port};
    client_ = socket(address_.family(), SOCK_STREAM, 0);
    ASSERT_EQ(address_.Connect(client_), 0);
    accepted_ = accept(listener_, nullptr, nullptr);
  }

  void TearDown() override {
    for (const int socket : {listener_, client_, accepted_}) close(socket);
  }

  Endpoint address_;
  int listener_ = -1;
  int client_ = -1;
  int accepted_ = -1;
};

INSTANTIATE_TEST_SUITE_P(, SocketOwnerTest,
                         testing::Values(std::pair(Endpoint::kLoopbackV4, Endpoint::kLoopbackV4),
                                         std::pair(Endpoint::kLoopbackV6, Endpoint::kLoopbackV6)));

TEST_P(SocketOwnerTest, FindsTheListenerAndTheConnectedSocket) {
  const Endpoint client = Endpoint::OfSocket(client_).value_or(Endpoint());
  EXPECT_EQ(FindListener(address_), Describe(listener_, TCP_LISTEN));
  EXPECT_EQ(FindInProcTables(address_, {}), Describe(listener_, TCP_LISTEN));
  EXPECT_EQ(FindInProcTables(client, address_), Describe(client_, TCP_ESTABLISHED));
  EXPECT_EQ(PeerUser(accepted_), geteuid());
}

TEST_P(SocketOwnerTest, AClosedSocketHasNoOwner) {
  close(std::exchange(client_, -1));
  close(std::exchange(listener_, -1));
  EXPECT_EQ(PeerUser(accepted_), std::nullopt);
  EXPECT_EQ(FindListener(address_), std::nullopt);
}

}  // namespace
}  // namespace uopd
