"""Several ranks: how they start, meet and share one model."""
