#ifndef UOPD_SERVER_PROCESS_DESCRIPTORS_H_
#define UOPD_SERVER_PROCESS_DESCRIPTORS_H_

// Keeps file descriptors from passing to another program. These read /proc/self/fd, because
// close_range needs Linux 5.9, and it and posix_spawn's closefrom action need glibc 2.34.

namespace uopd {

// Closes the descriptors above `last_kept` that this program inherited, which are those not marked
// close-on-exec. Call it at the program's start, before it opens files or starts threads.
void CloseInheritedDescriptors(int last_kept);

// Marks every descriptor above `last_kept` close-on-exec.
void CloseDescriptorsOnExec(int last_kept);

}  // namespace uopd

#endif  // UOPD_SERVER_PROCESS_DESCRIPTORS_H_
