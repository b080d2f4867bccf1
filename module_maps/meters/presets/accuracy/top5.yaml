top_k: 5
