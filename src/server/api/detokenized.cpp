#include "server/api/detokenized.h"

#include <optional>
#include <string>
#include <utility>

#include "support/json/object.h"

namespace tilewright::server {
namespace {

// vLLM calls the text `prompt`, and SGLang `text`, so every list is decoded twice.
class Detokenized final : public BodySource {
 public:
  Detokenized(std::vector<std::vector<TokenId>> lists, bool is_batch, Tokenizer tokenizer, DecodeOptions options,
              const HttpRequest& request)
      : lists_(std::move(lists)),
        is_batch_(is_batch),
        tokenizer_(std::move(tokenizer)),
        options_(options),
        wake_(request.wake),
        hold_(request.share) {
    size_t bytes = 0;
    for (const std::vector<TokenId>& ids : lists_) bytes += kAllocationBytes + ids.size() * sizeof(TokenId);
    hold_.reserve(bytes);
  }

  bool pull(std::string& out) override {
    while (out.size() < kPieceBytes) {
      if (texts_done_ == 2 * lists_.size()) {
        out += is_batch_ ? "]}" : "}";
        return true;
      }
      write_some(out);
    }
    wake_();
    return false;
  }

 private:
  std::string opening() const {
    const std::string bracket = is_batch_ ? "[" : "";
    if (texts_done_ == 0) return R"({"prompt":)" + bracket;
    if (texts_done_ != lists_.size()) return ",";
    return (is_batch_ ? R"(],"text":)" : R"(,"text":)") + bracket;
  }

  void write_some(std::string& out) {
    if (!decoder_) {
      out.append(opening()).append("\"");
      decoder_.emplace(tokenizer_, options_);
      position_ = 0;
    }
    const std::vector<TokenId>& ids = lists_[texts_done_ % lists_.size()];
    std::string text;
    while (position_ < ids.size() && text.size() < kPieceBytes / 8) text += decoder_->push(ids[position_++]);
    const bool ends = position_ == ids.size();
    if (ends) text += decoder_->finish();
    const std::string quoted = JsonObject::spell(text);
    out.append(quoted, 1, quoted.size() - (ends ? 1 : 2));
    if (!ends) return;
    decoder_.reset();
    ++texts_done_;
  }

  std::vector<std::vector<TokenId>> lists_;
  bool is_batch_;
  Tokenizer tokenizer_;
  DecodeOptions options_;
  Wake wake_;
  Hold hold_;
  size_t texts_done_ = 0, position_ = 0;
  std::optional<StreamDecoder> decoder_;  // within a text
};

}  // namespace

std::unique_ptr<BodySource> detokenized(std::vector<std::vector<TokenId>> lists, bool is_batch,
                                        const Tokenizer& tokenizer, DecodeOptions options, const HttpRequest& request) {
  return std::make_unique<Detokenized>(std::move(lists), is_batch, tokenizer, options, request);
}

}  // namespace tilewright::server
