#include "engine/schedule/request_json.h"

#include "support/strings.h"

namespace tilewright {
namespace {

void read_float(const JsonValue& given, float& value) { value = static_cast<float>(given.number_or(value)); }

std::vector<LogitBias> read_biases(const JsonValue& object) {
  if (!object.is_object()) object.refuse(R"(expected token ids with biases, such as {"15": -100})");
  std::vector<LogitBias> biases;
  for (const std::string& key : object.keys()) {
    const auto id = parse_integer(key);
    if (!id || *id < 0 || *id > kLargestSize) object.refuse(fmt::format("its key {} is no token id", in_quotes(key)));
    biases.push_back({static_cast<TokenId>(*id), static_cast<float>(object[key].number())});
  }
  return biases;
}

}  // namespace

std::vector<TokenId> read_token_ids(const JsonValue& list, int64_t largest) {
  if (!list.is_list()) list.refuse("expected a list of token ids");
  std::vector<TokenId> ids(list.size());
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<TokenId>(list.item(i).integer(0, largest));
  return ids;
}

void read_model_sampling(const JsonValue& object, SamplingParams& sampling) {
  read_float(object["temperature"], sampling.temperature);
  read_float(object["top_p"], sampling.top_p);
  read_float(object["min_p"], sampling.min_p);
  read_float(object["repetition_penalty"], sampling.repetition_penalty);
  sampling.top_k = static_cast<int32_t>(object["top_k"].integer_or(sampling.top_k, -1, kLargestSize));
}

void read_sampling(const JsonValue& object, Request& request) {
  read_model_sampling(object, request.sampling);
  read_float(object["presence_penalty"], request.sampling.presence_penalty);
  read_float(object["frequency_penalty"], request.sampling.frequency_penalty);
  if (object["logit_bias"]) request.logit_bias = read_biases(object["logit_bias"]);
  request.ignore_eos = object["ignore_eos"].flag_or(request.ignore_eos);
}

}  // namespace tilewright
