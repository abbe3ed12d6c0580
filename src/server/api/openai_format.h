#pragma once

#include <cstdint>
#include <memory>

#include "server/api/answer.h"

namespace tilewright::server {

// What an answer in OpenAI's form holds, beside its text.
struct OpenAiOptions {
  bool logprobs = false;
  bool names_tokens_by_id = false;
  bool token_ids = false;
  bool final_usage = false;  // this and the next, in a stream
  bool running_usage = false;
  bool reasoning = true;  // this and the next, in a chat
  size_t earlier_calls = 0;
};

// `model` must outlive them.
std::unique_ptr<AnswerFormat> completion_format(const ServedModel& model, const OpenAiOptions& options);
std::unique_ptr<AnswerFormat> chat_format(const ServedModel& model, const OpenAiOptions& options);

int64_t seconds_since_epoch();

}  // namespace tilewright::server
