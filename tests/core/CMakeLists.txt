tilewright_test(core)
