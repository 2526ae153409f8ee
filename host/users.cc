#include "host/users.h"

#include <grp.h>
#include <pwd.h>
#include <unistd.h>

#include <cstdint>
#include <fstream>
#include <optional>
#include <vector>

namespace uopd {
namespace {

constexpr uid_t kOverflowUser = 65534;
constexpr size_t kRecordBytes = 16 << 10;

struct Account {
  std::string name;
  gid_t group = 0;
};

std::optional<Account> FindAccount(uid_t user) {
  std::vector<char> strings(kRecordBytes);
  passwd record = {};
  passwd* found = nullptr;
  getpwuid_r(user, &record, strings.data(), strings.size(), &found);
  if (found == nullptr) return std::nullopt;
  return Account{record.pw_name, record.pw_gid};
}

}  // namespace

bool IsUnmappedUser(uid_t user) {
  if (user != kOverflowUser) return false;
  std::ifstream mapping("/proc/self/uid_map");
  uint64_t inside = 0;
  uint64_t outside = 0;
  uint64_t count = 0;
  return mapping.is_open() && !(mapping >> inside >> outside >> count && count == UINT32_MAX);
}

bool IsOwnUser(uid_t user) { return user == geteuid() && !IsUnmappedUser(user); }

bool IsOwnPrivateGroup(gid_t group) {
  const std::optional<Account> account = FindAccount(geteuid());
  if (!account || account->group != group) return false;
  std::vector<char> strings(kRecordBytes);
  struct group record = {};
  struct group* found = nullptr;
  getgrgid_r(group, &record, strings.data(), strings.size(), &found);
  if (found == nullptr || account->name != record.gr_name) return false;
  for (char** member = record.gr_mem; *member != nullptr; ++member) {
    if (account->name != *member) return false;
  }
  return true;
}

std::string UserName(uid_t user) {
  const std::optional<Account> account = FindAccount(user);
  return account ? account->name : std::to_string(user);
}

}  // namespace uopd
