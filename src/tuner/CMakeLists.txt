tilewright_module(tuner PUBLIC tilewright_ops)
