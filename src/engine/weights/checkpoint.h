#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "engine/weights/mapped_file.h"
#include "engine/weights/safetensors.h"
#include "hub/model_files.h"

namespace tilewright {

// A model's weights, mapped: model.safetensors, or the shards that model.safetensors.index.json lists.
class Checkpoint {
 public:
  explicit Checkpoint(ModelFiles& files);

  // Throws, naming the tensor, unless it is there with this shape, and is FP8 or wider as `fp8` says.
  const StoredTensor& require(const std::string& name, const std::vector<int64_t>& shape, bool fp8) const;
  // Null if it isn't there.
  const StoredTensor* find(const std::string& name) const;
  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }
  // Throws if a file has been written to since it was mapped.
  void require_unchanged() const;

 private:
  void add_shard(const std::filesystem::path& path);

  std::string model_;
  std::deque<MappedFile> shards_;
  std::map<std::string, StoredTensor> tensors_;
};

// Whether two of a Checkpoint's tensors have the same type, shape and bytes.
bool are_identical(const StoredTensor& one, const StoredTensor& other);

}  // namespace tilewright
