#include "engine/runtime/opencl/binary_cache.h"

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>

#include "gtest/gtest.h"

namespace uopd {
namespace {

namespace fs = std::filesystem;

TEST(BinaryCache, DeletesItsOwnLeastRecentlyUsedFiles) {
  const fs::path folder = fs::path(testing::TempDir()) / "binaries";
  fs::remove_all(folder);
  const BinaryCache cache(folder, 10'000);
  const std::string binary(900, 'x');
  cache.Put("favourite", binary);
  std::ofstream(folder / "notes.bin") << std::string(20'000, 'y');
  for (int i = 0; i < 50; ++i) {
    for (const fs::directory_entry& file : fs::directory_iterator(folder)) {
      fs::last_write_time(file, file.last_write_time() - std::chrono::minutes(1));
    }
    ASSERT_EQ(cache.Get("favourite"), binary);
    cache.Put(std::to_string(i), binary);
  }
  EXPECT_EQ(cache.Get("49"), binary);
  EXPECT_EQ(cache.Get("30"), std::nullopt);
  ASSERT_TRUE(fs::remove(folder / "notes.bin"));
  uint64_t bytes = 0;
  for (const fs::directory_entry& file : fs::directory_iterator(folder)) bytes += file.file_size();
  EXPECT_LE(bytes, 10'000);
}

}  // namespace
}  // namespace uopd
