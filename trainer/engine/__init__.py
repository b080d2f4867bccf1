"""The work that is easy to get subtly wrong: data order, the step, evaluation, events."""
