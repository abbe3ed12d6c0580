#pragma once

#include <memory>
#include <vector>

#include "server/http/route.h"
#include "text/tokenizer.h"

namespace tilewright::server {

// The answer of /detokenize. A text can be a hundred times the size of its ids, so it is decoded as the client takes
// it.
std::unique_ptr<BodySource> detokenized(std::vector<std::vector<TokenId>> lists, bool is_batch,
                                        const Tokenizer& tokenizer, DecodeOptions options, const HttpRequest& request);

}  // namespace tilewright::server
