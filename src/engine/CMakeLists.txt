find_package(CURL REQUIRED)
tilewright_module(engine PUBLIC tilewright_ops PRIVATE CURL::libcurl nlohmann_json::nlohmann_json)
