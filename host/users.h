#ifndef UOPD_HOST_USERS_H_
#define UOPD_HOST_USERS_H_

#include <sys/types.h>

#include <string>

namespace uopd {

// Whether this is the id that a user namespace shows for all the users that it does not map.
bool IsUnmappedUser(uid_t user);

// Whether this is surely the process's effective user.
bool IsOwnUser(uid_t user);

// Whether this is the group of the process's user alone, as most distributions give each user.
bool IsOwnPrivateGroup(gid_t group);

// The account's name, or the number if it has none.
std::string UserName(uid_t user);

}  // namespace uopd

#endif  // UOPD_HOST_USERS_H_
