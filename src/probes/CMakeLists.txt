tilewright_module(probes PUBLIC tilewright_plan PRIVATE nlohmann_json::nlohmann_json)
# The shared library doesn't need it.
set_target_properties(tilewright_probes PROPERTIES EXCLUDE_FROM_ALL ON)
