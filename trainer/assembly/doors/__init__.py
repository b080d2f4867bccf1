"""Other ways into the one store of entries, for people with the habits of other trainers."""
