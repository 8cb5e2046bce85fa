#pragma once

#include <string>
#include <vector>

namespace burnish {

/// A shared library opened at run time. It stays loaded for the life of the process.
class SharedLibrary {
 public:
  /// Opens the first of `names` that loads, or throws an Error with the loader's reason.
  explicit SharedLibrary(const std::vector<std::string>& names);

  /// Throws an Error if the library lacks `name`.
  template <class Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(address(name));
  }

  const std::string& path() const { return path_; }

 private:
  void* address(const char* name) const;
  void* handle_ = nullptr;
  std::string path_;
};

}  // namespace burnish
