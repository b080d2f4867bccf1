"""What `modmap new` copies: a working module of each kind."""
