"""The built-in module map: one small file for each module, and a folder for each kind."""
