tilewright_module(configs PUBLIC tilewright_core PRIVATE nlohmann_json::nlohmann_json)
tilewright_embed(tilewright_configs embedded_configs tuned_configs *.json)
