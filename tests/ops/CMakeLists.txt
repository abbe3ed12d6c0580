tilewright_test(ops tilewright_ops)
