# Every folder with an op.cpp is an op: it defines `const Op& <folder>::op()`, and this lists it.
file(GLOB_RECURSE op_files CONFIGURE_DEPENDS op.cpp)
list(TRANSFORM op_files REPLACE ".*/([^/]+)/op.cpp" "TW_OP(\\1)\n" OUTPUT_VARIABLE op_rows)
list(SORT op_rows)
string(JOIN "" op_rows ${op_rows})
file(CONFIGURE OUTPUT generated/op_list.inc CONTENT "${op_rows}")

tilewright_module(ops PUBLIC tilewright_plan)
target_include_directories(tilewright_ops PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
