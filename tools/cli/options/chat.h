#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "engine/config/deployment.h"
#include "hub/model_files.h"
#include "text/chat_template.h"

namespace tilewright::cli {

// What the flags say of the chat template.
class ChatFlags {
 public:
  // These two throw `invalid_input`.
  // A file, or the template itself. A file is read only by `load`, since it may be a pipe.
  void set_template(const std::string& given);
  void set_variables(const std::string& json);

  bool has_template() const { return template_.has_value(); }
  bool has_variables() const { return variables_.has_value(); }
  // Gives the tokenizer's folder, with any template of its own that `load` would need.
  std::filesystem::path fetch(ModelFiles& model, const Deployment& deployment) const;
  // The given template, or else that folder's, if it has one.
  std::optional<ChatTemplate> load(const std::filesystem::path& folder) const;

 private:
  std::optional<std::string> template_, variables_;
  bool is_file_ = false;
};

}  // namespace tilewright::cli
