#include "cache/cache.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>
#include <vector>

#include "cache/archive.h"

namespace uopd {
namespace {

namespace fs = std::filesystem;

constexpr EntryKind kKernel = EntryKind::kKernel;
constexpr int64_t kBound = 2 << 20;

std::string Noise(int seed, size_t size) {
  std::mt19937_64 random(seed);
  std::string bytes;
  while (bytes.size() < size) AppendInteger(random(), bytes);
  return bytes;
}

Key KeyOf(int n) { return *Key::FromBytes(Noise(~n, 32)); }
bool Never() { return false; }

class CacheTest : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder_); }

  std::unique_ptr<DiskStore> Open(int64_t bound = kBound) const {
    return DiskStore::Open(folder_, bound).value();
  }

  int64_t BytesInFolder() const {
    int64_t bytes = 0;
    for (const auto& file : fs::directory_iterator(folder_ / "format-1")) {
      std::error_code removed;
      const auto size = static_cast<int64_t>(file.file_size(removed));
      if (!removed) bytes += size;
    }
    return bytes;
  }

  const fs::path folder_ =
      fs::path(testing::TempDir()) / testing::UnitTest::GetInstance()->current_test_info()->name();
};

TEST(Entry, AnyFlippedBitOrLostByteIsDetected) {
  const std::string sealed = SealEntry(kKernel, KeyOf(1), "payload");
  EXPECT_EQ(UnsealEntry(sealed).value().payload, "payload");
  for (size_t bit = 0; bit < 8 * sealed.size(); ++bit) {
    std::string damaged = sealed;
    damaged[bit / 8] ^= static_cast<char>(1 << bit % 8);
    EXPECT_FALSE(UnsealEntry(damaged).ok()) << bit;
    EXPECT_FALSE(UnsealEntry(sealed.substr(0, bit / 8)).ok()) << bit;
  }
}

TEST(Archive, ReadsInPiecesOfAnySizeAndNoticesAnEarlyEnd) {
  const std::string archive = ArchiveHeader() + ArchiveRecord({kKernel, KeyOf(1), "one"}) +
                              ArchiveRecord({kKernel, KeyOf(2), ""}) + ArchiveTrailer();
  ArchiveReader reader;
  std::vector<std::string> payloads;
  for (const char& byte : archive) {
    EXPECT_FALSE(reader.Finish().ok());
    ASSERT_EQ(reader.Feed({&byte, 1},
                          [&](const Entry& entry) {
                            payloads.push_back(entry.payload);
                            return absl::OkStatus();
                          }),
              absl::OkStatus());
  }
  EXPECT_EQ(reader.Finish(), absl::OkStatus());
  EXPECT_THAT(payloads, testing::ElementsAre("one", ""));
}

TEST(RedisAddress, ParsesEveryPartAndNeverQuotesAPassword) {
  const RedisAddress address = RedisAddress::Parse("redis://me@[::1]:7000/3").value();
  EXPECT_EQ(std::tie(address.user, address.database, address.has_tls), std::tuple("me", 3, false));
  EXPECT_EQ(address.servers, (std::vector<RedisAddress::Server>{{"::1", 7000}}));

  const RedisAddress watched = RedisAddress::Parse("rediss+sentinel://a,b:7/main/2").value();
  EXPECT_EQ(std::tie(watched.topology, watched.primary_name, watched.database, watched.has_tls),
            std::tuple(RedisAddress::Topology::kSentinel, "main", 2, true));
  EXPECT_EQ(watched.servers, (std::vector<RedisAddress::Server>{{"a", 26379}, {"b", 7}}));

  for (const char* url : {"redis://:hunter2@host", "http://hunter2", "redis://host:hunter2",
                          "redis://hunter2,", "redis+sentinel://hunter2",
                          "redis+cluster://hunter2/1", "rediss://host?password=hunter2"}) {
    const absl::Status status = RedisAddress::Parse(url).status();
    EXPECT_FALSE(status.ok());
    EXPECT_THAT(status.ToString(), testing::Not(testing::HasSubstr("hunter2")));
  }
}

TEST_F(CacheTest, TheFolderStaysInBoundsAndKeepsWhatIsInUse) {
  const std::unique_ptr<DiskStore> store = Open();
  int64_t peak = 0;
  constexpr int kEntries = 10 * kBound / 16'000;
  for (int i = 0; i < kEntries; ++i) {
    ASSERT_EQ(store->Put(kKernel, KeyOf(i), Noise(i, 16'000)), absl::OkStatus());
    store->Touch(KeyOf(0));
    peak = std::max(peak, BytesInFolder());
  }
  EXPECT_LE(peak, 1.1 * kBound);
  EXPECT_GE(store->entries() * 16'000, 0.6 * kBound);
  EXPECT_EQ(store->Read(KeyOf(0)).value().payload, Noise(0, 16'000));
  EXPECT_FALSE(store->Read(KeyOf(1)));
  EXPECT_TRUE(store->Read(KeyOf(kEntries - 1)));
}

TEST_F(CacheTest, TheOrderOfUseSurvivesARestartWithALowerBound) {
  {
    const std::unique_ptr<DiskStore> store = Open(4 * kBound);
    for (int i = 0; i < 40; ++i) ASSERT_TRUE(store->Put(kKernel, KeyOf(i), Noise(i, 100'000)).ok());
    store->Touch(KeyOf(0));
  }
  const std::unique_ptr<DiskStore> store = Open();
  EXPECT_TRUE(store->Read(KeyOf(0)));
  EXPECT_FALSE(store->Read(KeyOf(1)));
  EXPECT_TRUE(store->Read(KeyOf(39)));
}

TEST_F(CacheTest, ADamagedEntryIsACountedMissAndCostsNoOther) {
  {
    const std::unique_ptr<DiskStore> store = Open();
    for (int i = 0; i < 3; ++i) ASSERT_TRUE(store->Put(kKernel, KeyOf(i), Noise(i, 4000)).ok());
  }
  for (const auto& file : fs::directory_iterator(folder_ / "format-1")) {
    if (file.path().extension() != ".blob") continue;
    std::fstream(file.path(), std::ios::in | std::ios::out).seekp(6000) << "damage";
  }
  const std::unique_ptr<DiskStore> store = Open();
  int sound = 0;
  for (int i = 0; i < 3; ++i) sound += store->Read(KeyOf(i)).has_value();
  EXPECT_EQ(sound, 2);
  EXPECT_EQ(store->counters().damaged_entries, 1);
}

TEST_F(CacheTest, EntriesMarkedAsDeletedStayGoneUntilTheyAreStoredAgain) {
  const Key gone = {{1}};
  const Key kept = {{2}};
  for (const Key& key : {gone, kept}) {
    ASSERT_EQ(Open()->Put(EntryKind::kKernel, key, "code"), absl::OkStatus());
  }
  const std::string path = folder_ / "format-1";
  ASSERT_EQ(Database::MarkDeleted(path, {gone}), absl::OkStatus());
  const std::vector<EntryInfo> infos =
      Database::Open(path, Database::Access::kReadOnly, 1 << 20).value()->ReadInfos().value();
  ASSERT_EQ(infos.size(), 1);
  EXPECT_EQ(infos[0].key, kept);
  EXPECT_FALSE(Open()->Contains(gone));
  ASSERT_EQ(Open()->Put(EntryKind::kKernel, gone, "code"), absl::OkStatus());
  EXPECT_EQ(Open()->entries(), 2);
}

TEST_F(CacheTest, ConcurrentCallersShareOneCompile) {
  Cache cache(1 << 20, Open(), nullptr);
  std::atomic<int> compiles = 0;
  std::atomic<int> arrived = 0;
  const auto compile = [&]() -> absl::StatusOr<std::string> {
    ++compiles;
    while (arrived < 16) std::this_thread::yield();
    return "code";
  };
  std::vector<std::jthread> callers(16);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      ++arrived;
      EXPECT_EQ(*cache.GetOrCompile(kKernel, KeyOf(1), Never, compile).value().payload, "code");
    });
  }
  callers.clear();
  EXPECT_EQ(compiles, 1);
}

TEST_F(CacheTest, AWaiterTakesOverFromACallerWhoGaveUp) {
  Cache cache(1 << 20, Open(), nullptr);
  absl::Notification leading;
  absl::Notification waiting;
  const std::jthread first([&] {
    const auto give_up = [&]() -> absl::StatusOr<std::string> {
      leading.Notify();
      waiting.WaitForNotification();
      return GaveUpError();
    };
    EXPECT_TRUE(absl::IsCancelled(cache.GetOrCompile(kKernel, KeyOf(1), Never, give_up).status()));
  });
  leading.WaitForNotification();
  int polls = 0;
  const auto poll = [&] {
    if (++polls == 2) waiting.Notify();
    return false;
  };
  const auto compile = []() -> absl::StatusOr<std::string> { return "code"; };
  EXPECT_EQ(cache.GetOrCompile(kKernel, KeyOf(1), poll, compile).value().origin, Origin::kCompiled);
}

TEST_F(CacheTest, ErrorsAreNotRemembered) {
  Cache cache(1 << 20, Open(), nullptr);
  absl::StatusOr<std::string> result = absl::InternalError("no");
  const auto compile = [&] { return result; };
  EXPECT_FALSE(cache.GetOrCompile(kKernel, KeyOf(1), Never, compile).ok());
  result = "code";
  EXPECT_EQ(*cache.GetOrCompile(kKernel, KeyOf(1), Never, compile).value().payload, "code");
}

}  // namespace
}  // namespace uopd
