tilewright_module(tuner PUBLIC tilewright_ops)
# The shared library doesn't need it.
set_target_properties(tilewright_tuner PROPERTIES EXCLUDE_FROM_ALL ON)
