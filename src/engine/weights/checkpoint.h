#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "engine/weights/mapped_file.h"
#include "engine/weights/safetensors.h"
#include "hub/model_files.h"

namespace tilewright {

// As safetensors spells them.
using TypeNames = std::vector<std::string>;
// Makers differ in the dimensions of 1 that they give a tensor of scales.
enum class ShapeMatch { exact, but_for_ones };

// A model's weights, mapped: model.safetensors, or the shards that model.safetensors.index.json lists.
class Checkpoint {
 public:
  explicit Checkpoint(ModelFiles& files);

  // Throws, naming the tensor, unless it is there with one of these types and this shape.
  const StoredTensor& require(const std::string& name, const TypeNames& types, const std::vector<int64_t>& shape,
                              ShapeMatch match) const;
  // Null if it isn't there.
  const StoredTensor* find(const std::string& name) const;
  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }
  // Throws if a file has been written to since it was mapped.
  void require_unchanged() const;

 private:
  void add_shard(const std::filesystem::path& path);
  // For a tensor that is missing or has another type.
  [[noreturn]] void refuse(const std::string& name, const TypeNames& types) const;

  std::string model_;
  std::deque<MappedFile> shards_;
  std::map<std::string, StoredTensor> tensors_;
};

// Whether two of a Checkpoint's tensors have the same type, shape and bytes.
bool are_identical(const StoredTensor& one, const StoredTensor& other);

}  // namespace tilewright
