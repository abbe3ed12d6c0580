tilewright_module(plan PUBLIC tilewright_backends tilewright_jit tilewright_configs
  PRIVATE nlohmann_json::nlohmann_json)
# It includes nothing of src/ops, but that defines all_ops().
target_link_libraries(tilewright_plan INTERFACE tilewright_ops)
