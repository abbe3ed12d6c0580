#pragma once

#include "support/json/value.h"

namespace tilewright {

// Whether --hf-overrides can change a file.
enum class Overrides { apply, do_not_apply };

// For a tracked config.json, once a family has read it. Throws `unsupported` for a key that was not read, unless it is
// known to change no result.
void refuse_unknown_keys(const JsonValue& config, Overrides overrides = Overrides::apply);

}  // namespace tilewright
