"""The speed plan and its techniques. The engine gives the same answers without them."""
