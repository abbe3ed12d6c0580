#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/api/answer.h"

namespace tilewright::server {

// What /generate returns for one prompt, beside its text.
struct GenerateOptions {
  std::string id;
  bool logprobs = false;
  size_t first_scored = 0;  // the position in the prompt where its log-probabilities start
  bool names_tokens = false;
};

// `options` has an entry for each choice. With `as_list` the answer is a list, and events carry an index.
std::unique_ptr<AnswerFormat> generate_format(const ServedModel& model, std::vector<GenerateOptions> options,
                                              bool as_list);

}  // namespace tilewright::server
