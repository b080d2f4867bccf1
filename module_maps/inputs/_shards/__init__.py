"""The parts of the input `token_shards`, and of `modmap tokenize`."""
