#include "client/cpp/client.h"

#include <numeric>
#include <thread>
#include <vector>

#include "client/cpp/cache_admin.h"
#include "client/cpp/test_daemon.h"
#include "engine/ir/build.h"
#include "gmock/gmock.h"
#include "proto/graph_codec.h"

namespace uopd::client {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Multiplies its one parameter in place.
v1::Graph Scale(int64_t size, int factor) {
  const UOp x = Param(0, dtypes::kInt32, size);
  return EncodeGraph(Sink({Assign(x, x * factor)}));
}

absl::Span<char> Bytes(std::vector<int32_t>& values) {
  return {reinterpret_cast<char*>(values.data()), values.size() * sizeof(int32_t)};
}

std::unique_ptr<Buffer> Upload(Session& session, std::vector<int32_t> values) {
  std::unique_ptr<Buffer> buffer = session.Allocate(std::ssize(Bytes(values))).value();
  EXPECT_EQ(buffer->Write(0, {Bytes(values).data(), Bytes(values).size()}), absl::OkStatus());
  return buffer;
}

std::vector<int32_t> Download(const Buffer& buffer) {
  std::vector<int32_t> values(buffer.size() / sizeof(int32_t));
  EXPECT_EQ(buffer.Read(0, Bytes(values)), absl::OkStatus());
  return values;
}

class SessionTest : public testing::TestWithParam<Placement> {
 protected:
  TestDaemon daemon_;
  std::shared_ptr<Session> session_ = daemon_.OpenSession(GetParam());
};

INSTANTIATE_TEST_SUITE_P(, SessionTest, testing::Values(Placement::kLocal, Placement::kWorker));

TEST_P(SessionTest, RunsOnABufferOfManyChunks) {
  std::vector<int32_t> values(700'001);
  std::iota(values.begin(), values.end(), 0);
  const auto buffer = Upload(*session_, values);
  const auto triple = session_->Compile(Scale(std::ssize(values), 3)).value();
  ASSERT_EQ(triple->Run({{buffer.get()}}).status(), absl::OkStatus());
  for (int32_t& value : values) value *= 3;
  EXPECT_TRUE(Download(*buffer) == values);
  EXPECT_EQ(daemon_.Stat("executions"), GetParam() == Placement::kWorker ? 1 : 0);
}

TEST_P(SessionTest, RunsAFetchedProgramOnPartOfABufferAndRefusesWhatDoesNotFit) {
  const auto compiled = session_->Compile(Scale(2, 10)).value();
  const auto fetched = session_->Fetch(*Key::FromBytes(compiled->description().key())).value();
  const auto buffer = Upload(*session_, {1, 2, 3, 4});
  for (const Argument& wrong : {Argument{buffer.get()}, Argument{buffer.get(), 12, 8},
                                Argument{buffer.get(), -4, 8}, Argument{}}) {
    EXPECT_TRUE(absl::IsInvalidArgument(fetched->Run({wrong}).status()));
  }
  EXPECT_TRUE(absl::IsOutOfRange(buffer->Write(13, "four")));
  ASSERT_EQ(fetched->Run({{buffer.get(), 4, 8}}).status(), absl::OkStatus());
  EXPECT_THAT(Download(*buffer), ElementsAre(1, 20, 30, 4));
}

TEST_P(SessionTest, AProgramOutlivesItsCacheEntry) {
  const auto function = session_->Compile(Scale(1, 7)).value();
  v1::PurgeRequest everything;
  everything.set_all(true);
  EXPECT_EQ(CacheAdmin::Open(daemon_.Connect()).value().Purge(everything).value().removed(), 2);
  const auto buffer = Upload(*session_, {6});
  ASSERT_EQ(function->Run({{buffer.get()}}).status(), absl::OkStatus());
  EXPECT_THAT(Download(*buffer), ElementsAre(42));
}

TEST_P(SessionTest, WarnsOnceOfAConstantThatKeepsChanging) {
  testing::internal::CaptureStderr();
  for (int factor = 101; factor < 101 + 2 * 20; factor += 2) {
    EXPECT_EQ(session_->Compile(Scale(1, factor)).status(), absl::OkStatus());
  }
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::MatchesRegex("uopd: [^\n]* 16 times: a constant [^\n]* 133 [^\n]*\n"));
}

TEST(ClientTest, ALocalSessionWaitsOutARestartAndRunsOnBorrowedMemory) {
  TestDaemon daemon;
  const std::shared_ptr<Session> session = daemon.OpenSession(Placement::kLocal);
  ASSERT_EQ(session->Compile(Scale(2, 5)).status(), absl::OkStatus());
  daemon.Kill();
  std::jthread restart([&] { daemon.Start(); });
  const auto function = session->Compile(Scale(2, 6)).value();
  int32_t values[] = {1, 2};
  const auto borrowed = session->Borrow(values, sizeof(values)).value();
  ASSERT_EQ(function->Run({{borrowed.get()}}).status(), absl::OkStatus());
  EXPECT_THAT(values, ElementsAre(6, 12));
}

TEST(ClientTest, AWorkersSessionEndsWithTheDaemon) {
  TestDaemon daemon;
  const std::shared_ptr<Session> session = daemon.OpenSession(Placement::kWorker);
  const auto buffer = Upload(*session, {1});
  const auto function = session->Compile(Scale(1, 2)).value();
  daemon.Kill();
  EXPECT_TRUE(absl::IsUnavailable(function->Run({{buffer.get()}}).status()));
}

TEST(ClientTest, MovesOnToTheAddressThatAnswersAndNamesEachIfNoneDoes) {
  TestDaemon daemon;
  const std::string nobody = "unix:nobody";
  const Client client = Client::Create({.addresses = {nobody, daemon.address()},
                                        .retry_time = absl::Milliseconds(100)})
                            .value();
  EXPECT_EQ(client.Ping(), absl::OkStatus());
  daemon.Kill();
  const absl::Status status = client.Ping();
  EXPECT_TRUE(absl::IsUnavailable(status));
  EXPECT_THAT(status.ToString(), testing::AllOf(HasSubstr("nobody"), HasSubstr(daemon.address())));
}

}  // namespace
}  // namespace uopd::client
