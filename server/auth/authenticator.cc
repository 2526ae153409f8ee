#include "server/auth/authenticator.h"

#include <openssl/sha.h>
#include <unistd.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "engine/program/status_macros.h"
#include "host/secret_file.h"

namespace uopd {
namespace {

constexpr size_t kShortestToken = 16;
constexpr absl::string_view kScheme = "Bearer ";

constexpr uint8_t Bit(Role role) { return static_cast<uint8_t>(role); }

uint8_t RolesNamed(absl::string_view name) {
  if (name == "client") return Bit(Role::kClient);
  if (name == "worker") return Bit(Role::kWorker);
  return name == "admin" ? Bit(Role::kAdmin) | Bit(Role::kClient) : 0;
}

absl::string_view NameOf(Role role) {
  return role == Role::kAdmin ? "admin" : role == Role::kWorker ? "worker" : "client";
}

std::string Digest(absl::string_view token) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return digest;
}

uint8_t RolesInSubject(absl::string_view subject) {
  uint8_t roles = 0;
  size_t start = 0;
  for (size_t i = 0; i <= subject.size(); ++i) {
    if (i == subject.size() || subject[i] == ',' || subject[i] == '+') {
      absl::string_view part = subject.substr(start, i - start);
      if (absl::ConsumePrefix(&part, "OU=")) roles |= RolesNamed(part);
      start = i + 1;
    } else if (subject[i] == '\\' && i + 1 < subject.size()) {
      ++i;  // What follows is part of a value, even a comma.
    }
  }
  return roles == 0 ? Bit(Role::kClient) : roles;
}

}  // namespace

absl::Status Authenticator::LoadTokens() {
  if (token_file_.empty()) return absl::OkStatus();
  UOPD_ASSIGN_OR_RETURN(const std::string text, ReadSecretFile(token_file_));
  absl::flat_hash_map<std::string, uint8_t> roles;
  int entries = 0;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    const std::vector<absl::string_view> words =
        absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
    if (words.empty() || absl::StartsWith(words[0], "#")) continue;
    const std::string where = absl::StrCat(token_file_, ": entry ", ++entries);
    const bool ends = words.size() == 2 || (words.size() > 2 && absl::StartsWith(words[2], "#"));
    if (!ends || RolesNamed(words[0]) == 0) {
      return absl::InvalidArgumentError(
          where + " is not \"client TOKEN\", \"worker TOKEN\" or \"admin TOKEN\"");
    }
    if (words[1].size() < kShortestToken || !std::ranges::all_of(words[1], absl::ascii_isgraph)) {
      return absl::InvalidArgumentError(
          absl::StrCat(where, " needs a token of at least ", kShortestToken, " ASCII characters"));
    }
    roles[Digest(words[1])] |= RolesNamed(words[0]);
  }
  if (roles.empty()) return absl::InvalidArgumentError(token_file_ + " holds no token");
  const absl::MutexLock lock(&mutex_);
  roles_ = std::move(roles);
  return absl::OkStatus();
}

absl::StatusOr<uint8_t> Authenticator::RolesOf(const Credentials& credentials) const {
  if (!token_file_.empty()) {
    if (!absl::StartsWithIgnoreCase(credentials.authorization, kScheme)) {
      return absl::UnauthenticatedError("this daemon needs a bearer token");
    }
    const std::string digest = Digest(credentials.authorization.substr(kScheme.size()));
    const absl::ReaderMutexLock lock(&mutex_);
    const auto found = roles_.find(digest);
    if (found == roles_.end()) return absl::UnauthenticatedError("the token is not known");
    return found->second;
  }
  if (certificates_required_) return RolesInSubject(credentials.certificate_subject);
  if (credentials.is_own_user || other_users_ == OtherUsers::kEverything) {
    return Bit(Role::kClient) | Bit(Role::kWorker) | Bit(Role::kAdmin);
  }
  if (other_users_ == OtherUsers::kClient) return Bit(Role::kClient);
  return absl::PermissionDeniedError(
      "this daemon serves only the user who runs it; --other_users=client would admit others");
}

absl::StatusOr<std::string> Authenticator::IdentityOf(const Credentials& credentials) const {
  const absl::string_view subject = certificates_required_ ? credentials.certificate_subject : "";
  if (!token_file_.empty()) {
    const absl::string_view token = absl::ClippedSubstr(credentials.authorization, kScheme.size());
    return absl::StrCat("token ", Digest(token), subject);
  }
  if (!subject.empty()) return absl::StrCat("subject ", subject);
  if (credentials.is_own_user) return absl::StrCat("user ", geteuid());
  return absl::FailedPreconditionError(
      "this call needs a token, a certificate with a subject, or the daemon's own user");
}

absl::Status Authenticator::Check(const Credentials& credentials, Role needed) const {
  UOPD_ASSIGN_OR_RETURN(const uint8_t roles, RolesOf(credentials));
  if ((roles & Bit(needed)) != 0) return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat("this call needs the ", NameOf(needed), " role"));
}

}  // namespace uopd
