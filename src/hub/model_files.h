#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "hub/hub_repository.h"

namespace tilewright {

// The files of a model that a user has named: a folder, or else a model on the hub. A hub model's files are
// downloaded only when they are asked for, so a small file's error comes before a large file's download.
class ModelFiles {
 public:
  // An empty `revision` means the hub's main branch. A folder has no other.
  explicit ModelFiles(const std::string& model, const DownloadProgress& progress = {},
                      const std::string& revision = {});

  // As the user gave it, fit for a message.
  const std::string& name() const { return name_; }
  // For a hub model, this holds the files that have been asked for.
  std::filesystem::path folder() const { return hub_ ? hub_->snapshot() : folder_; }
  // Whether `file` is there without asking the hub.
  bool at_hand(const std::string& file) const;

  // Empty if the model has no such file. Throws if only the hub could tell, and it doesn't answer.
  std::optional<std::filesystem::path> find(const std::string& file);
  // As `find`, but throws if the model has no such file.
  std::filesystem::path require(const std::string& file);
  // As `require`, for the files that one at hand lists. Several download at once.
  std::vector<std::filesystem::path> require_all(const std::vector<std::string>& files);
  // As `find`, for a file that a model can do without: in offline mode, what isn't cached counts as absent.
  std::optional<std::filesystem::path> find_optional(const std::string& file);

 private:
  [[noreturn]] void fail_to_download(const std::string& file, const NetworkError& cause) const;

  std::string name_, revision_;
  std::filesystem::path folder_;
  std::optional<HubRepository> hub_;
};

}  // namespace tilewright
