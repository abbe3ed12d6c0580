#pragma once

#include <map>
#include <string>
#include <vector>

#include "support/json/value.h"

namespace tilewright::cli {

// vLLM's way to give a flag's JSON a key at a time: `--flag.a.b 1 --flag.c+ x,y` is {"a": {"b": 1}, "c": ["x", "y"]}.
class DottedKeys {
 public:
  // `keys` is like "a.b". A value that is not JSON is a string.
  void add(const std::string& flag, std::string keys, const std::string& value);

  std::vector<std::string> flags() const;
  std::string json_of(const std::string& flag) const { return objects_.at(flag).dump(); }

 private:
  std::map<std::string, JsonValue> objects_;
};

}  // namespace tilewright::cli
