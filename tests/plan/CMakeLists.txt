tilewright_test(plan tilewright_ops)
