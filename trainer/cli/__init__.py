"""The `modmap` command."""
