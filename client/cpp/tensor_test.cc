#include "client/cpp/tensor.h"

#include <cstdio>

#include "client/cpp/test_daemon.h"
#include "gmock/gmock.h"

namespace uopd::client {
namespace {

using testing::ElementsAre;
using testing::FloatEq;
using testing::HasSubstr;

template <typename T = float>
std::vector<T> Values(const Tensor& tensor) {
  const absl::StatusOr<std::vector<T>> values = tensor.ToVector<T>();
  EXPECT_EQ(values.status(), absl::OkStatus());
  return values.value_or(std::vector<T>());
}

std::string ErrorOf(const Tensor& tensor) { return std::string(tensor.status().message()); }

class TensorTest : public testing::TestWithParam<Placement> {
 protected:
  TestDaemon daemon_;
  std::shared_ptr<Session> session_ = daemon_.OpenSession(GetParam());
  Tensor x_ = Tensor::FromVector<float>(session_, {1, 2, 3, 4, 5, 6}, {2, 3});
};

INSTANTIATE_TEST_SUITE_P(, TensorTest, testing::Values(Placement::kLocal, Placement::kWorker));

TEST_P(TensorTest, OperatorsBroadcastAndPromote) {
  const Tensor counts = Tensor::Arange(session_, 3);
  const Tensor column = Tensor::FromVector<int8_t>(session_, {10, 20}, {2, 1});
  EXPECT_THAT(Values(x_ * counts + column), ElementsAre(10, 12, 16, 20, 25, 32));
  EXPECT_THAT(Values<int32_t>(1 - counts), ElementsAre(1, 0, -1));
  EXPECT_THAT(Values(counts / 2 + counts * 0.25), ElementsAre(0, 0.75, 1.5));
  EXPECT_THAT(Values<bool>(counts >= 1), ElementsAre(false, true, true));
  EXPECT_THAT(Values((x_ > 4).Where(-x_, counts)), ElementsAre(0, 1, 2, 0, -5, -6));
}

TEST_P(TensorTest, ViewsMoveElements) {
  EXPECT_THAT(x_.Reshape({-1, 2}).shape(), ElementsAre(3, 2));
  EXPECT_THAT(Values(x_.Transpose()), ElementsAre(1, 4, 2, 5, 3, 6));
  EXPECT_THAT(Values(x_.Slice(-1, 1, 2).Expand({2, 2})), ElementsAre(2, 2, 5, 5));
  EXPECT_THAT(Values(x_.Slice(0, 1, 1) + 1), ElementsAre());
}

TEST_P(TensorTest, ReducesAnyAxes) {
  EXPECT_THAT(Values(x_.Sum()), ElementsAre(21));
  EXPECT_THAT(Values(x_.Mean({0})), ElementsAre(2.5, 3.5, 4.5));
  EXPECT_THAT(Values(x_.Max({-1}) * 10 + x_.Min({1})), ElementsAre(31, 64));
  EXPECT_THAT(x_.Sum({1}, true).shape(), ElementsAre(2, 1));
  EXPECT_THAT(Values<int64_t>(Tensor::Full(session_, {3}, 100, dtypes::kInt8).Sum()),
              ElementsAre(300));
  const Tensor odds = Tensor::FromVector<float>(session_, {1, 3}, {2});
  EXPECT_THAT(Values(odds.Log().Softmax()), ElementsAre(FloatEq(0.25), FloatEq(0.75)));
}

TEST_P(TensorTest, MultipliesMatricesVectorsAndBatches) {
  const Tensor vector = Tensor::Arange(session_, 3);
  EXPECT_THAT(Values(x_.MatMul(x_.Transpose())), ElementsAre(14, 32, 32, 77));
  EXPECT_THAT(Values(x_.MatMul(vector)), ElementsAre(8, 17));
  EXPECT_THAT(Values(vector.MatMul(x_.Transpose())), ElementsAre(8, 17));
  EXPECT_THAT(Values<int32_t>(vector.Dot(vector)), ElementsAre(5));
  const Tensor batch = x_.Reshape({2, 1, 3}).MatMul(x_.Transpose());
  EXPECT_THAT(batch.shape(), ElementsAre(2, 1, 2));
  EXPECT_THAT(Values(batch), ElementsAre(14, 32, 32, 77));
}

TEST_P(TensorTest, ALoopCompilesOnceAndLeavesEarlierTensorsAlone) {
  Tensor y = x_;
  for (int i = 0; i < 5; ++i) y = (y * 2).Realize();
  EXPECT_THAT(Values(y), ElementsAre(32, 64, 96, 128, 160, 192));
  EXPECT_THAT(Values(x_), ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_EQ(daemon_.Stat("programs_compiled"), 1);
}

TEST_P(TensorTest, TheFirstErrorReachesTheEndOfAFormula) {
  EXPECT_THAT(ErrorOf((x_.MatMul(x_) + 1).Softmax().Mean().Realize()),
              HasSubstr("(2, 3) and (2, 3)"));
  EXPECT_THAT(ErrorOf(x_ * x_.Sum({2})), HasSubstr("no axis 2"));
  EXPECT_THAT(ErrorOf(x_ + x_.Transpose()), HasSubstr("broadcast"));
  EXPECT_THAT(ErrorOf(x_.Reshape({4, -1})), HasSubstr("Reshape"));
  EXPECT_THAT(ErrorOf(Tensor::FromVector<float>(session_, {1}, {2})), HasSubstr("Reshape"));
  EXPECT_THAT(ErrorOf(x_ + Tensor::Arange(daemon_.OpenSession(GetParam()), 3)),
              HasSubstr("sessions"));
  EXPECT_THAT(x_.ToVector<double>().status().ToString(), HasSubstr("float32, not float64"));
}

TEST(ExampleTest, FitsTheLine) {
  const TestDaemon daemon;
  ASSERT_EQ(setenv("UOPD_ADDRESS", daemon.address().c_str(), 1), 0);
  FILE* example = popen("examples/fit_line", "re");
  ASSERT_NE(example, nullptr);
  char line[100] = {};
  EXPECT_STREQ(std::fgets(line, sizeof(line), example), "slope 3.000, intercept -2.000\n");
  EXPECT_EQ(pclose(example), 0);
}

}  // namespace
}  // namespace uopd::client
