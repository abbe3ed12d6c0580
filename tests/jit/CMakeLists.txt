tilewright_test(jit tilewright_jit)
