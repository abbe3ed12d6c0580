tilewright_module(jit PUBLIC tilewright_core)
tilewright_embed(tilewright_jit embedded_templates templates *.h)
