#ifndef UOPD_ENGINE_PROGRAM_SHARED_LIBRARY_H_
#define UOPD_ENGINE_PROGRAM_SHARED_LIBRARY_H_

#include <dlfcn.h>

#include <initializer_list>
#include <string>

namespace uopd {

// A vendor's library that may not be installed. Once loaded it stays for the life of the process.
class SharedLibrary {
 public:
  // Loads the first of `names` that can be.
  SharedLibrary(std::initializer_list<const char*> names) {
    for (const char* name : names) {
      handle_ = dlopen(name, RTLD_NOW | RTLD_LOCAL);
      if (handle_ != nullptr) break;
      Fail();
    }
    if (handle_ != nullptr) error_.clear();
  }

  template <typename Function>
  void Find(const char* symbol, Function*& function) {
    if (handle_ == nullptr) return;
    function = reinterpret_cast<Function*>(dlsym(handle_, symbol));
    if (function == nullptr) Fail();
  }

  // The first failure to load it or to find a symbol; empty if there was none.
  const std::string& error() const { return error_; }

 private:
  void Fail() {
    const char* cause = dlerror();
    if (error_.empty()) error_ = cause != nullptr ? cause : "a symbol is null";
  }

  void* handle_ = nullptr;
  std::string error_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_PROGRAM_SHARED_LIBRARY_H_
