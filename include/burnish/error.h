#pragma once

#include <stdexcept>
#include <string>

#define BURNISH_API __attribute__((visibility("default")))

namespace burnish {

/// Every failure that burnish reports. `what()` holds all three parts, one to a line.
class BURNISH_API Error : public std::runtime_error {
 public:
  explicit Error(std::string cause, std::string remedy = {}, std::string subject = {});

  /// What failed, such as "node 'conv1' (Conv) cannot be imported". May be empty.
  const std::string& subject() const { return subject_; }
  const std::string& cause() const { return cause_; }
  const std::string& remedy() const { return remedy_; }

 private:
  std::string cause_;
  std::string remedy_;
  std::string subject_;
};

}  // namespace burnish
